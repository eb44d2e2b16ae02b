// Bundles the program into dist/, which then needs no node_modules.
import { isAscii } from 'node:buffer';
import { mkdir, readdir, rename, rm, writeFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { type BuildOptions, type BuildResult, build, type Plugin } from 'esbuild';
import { messageOf } from '../core/util/errors.ts';
import manifest from '../package.json' with { type: 'json' };
import { bundledPackages, noticesFor } from './build/notices.ts';
import { leaveOutUnused, requireBuiltins } from './build/trim.ts';
import { ROOT } from './launcher/paths.js';

const DIST = join(ROOT, 'dist');

/** The sidecar runs in every consuming pod, so it carries nothing that only the operator or the CLI needs. */
const NOT_IN_SIDECAR = /^(operator|crds)\/|(^|\/)node_modules\/(@kubernetes\/client-node|yaml|js-yaml)\//;
/** Only a gate reads a model's files. */
const ONLY_IN_GATE = /(^|\/)node_modules\/@huggingface\//;

/** V8 keeps all of a bundle's source in memory, so OpenTelemetry is in a file that only a traced sidecar reads. */
const TRACING = 'proxy/telemetry/tracing/sdk.ts';

const tracingApart: Plugin = {
  name: 'tracing-apart',
  setup(build) {
    build.onResolve({ filter: /\/sdk\.ts$/ }, ({ path, resolveDir }) =>
      join(resolveDir, path) === join(ROOT, TRACING) ? { path: './tracing.js', external: true } : undefined,
    );
  },
};

const OPTIONS = {
  absWorkingDir: ROOT,
  outdir: DIST,
  bundle: true,
  platform: 'node',
  format: 'esm',
  target: `node${manifest.engines.node.replace('>=', '')}`,
  // V8 keeps the source in memory. Names stay, for stack traces.
  minifyWhitespace: true,
  minifySyntax: true,
  lineLimit: 500,
  // Bundled CommonJS packages require Node's own modules, and an ES module has no `require`.
  banner: { js: "import { createRequire as _require } from 'node:module'; const require = _require(import.meta.url);" },
  metafile: true,
  write: false,
  logLevel: 'silent',
} satisfies BuildOptions;

type Bundle = BuildResult<typeof OPTIONS>;

function bundleProgram(): Promise<Bundle> {
  const entryPoints = { modelpin: 'cli/main.ts' };
  const chunks = { splitting: true, chunkNames: '[name]-[hash]' };
  return build({ ...OPTIONS, ...chunks, entryPoints, plugins: [tracingApart] });
}

function bundleTracing(): Promise<Bundle> {
  // From the packages' ES modules, what is unused can be left out: the SDKs for metrics and logs.
  return build({ ...OPTIONS, entryPoints: { tracing: TRACING }, mainFields: ['module', 'main'] });
}

async function bundleContainer(name: string, entry: string): Promise<Bundle> {
  const bundle = await build({
    ...OPTIONS,
    entryPoints: { [name]: entry },
    plugins: [leaveOutUnused, requireBuiltins, tracingApart],
  });
  const { metafile, outputFiles } = bundle;
  const strays = Object.entries(metafile.inputs)
    .filter(([file]) => !NOT_IN_SIDECAR.test(file))
    .flatMap(([file, { imports }]) =>
      imports.filter(({ path }) => NOT_IN_SIDECAR.test(path)).map(({ path }) => `\n  ${file} imports ${path}`),
    );
  if (strays.length > 0) {
    throw new Error(`the ${name} may hold no Kubernetes client, YAML parser or compiler, but${strays.join('')}`);
  }
  const library = name !== 'gate' && Object.keys(metafile.inputs).find((file) => ONLY_IN_GATE.test(file));
  if (library) throw new Error(`the ${name} may hold no library of Hugging Face's, but takes in ${library}`);
  // One other character, as in a regular expression, and V8 keeps the whole source at two bytes for each.
  if (!outputFiles.every(({ contents }) => isAscii(contents))) throw new Error(`the ${name} bundle must be ASCII`);
  return bundle;
}

/** File by file, each by a rename, so that a program starting meanwhile never reads half of one. */
async function publish(files: { path: string; contents: Uint8Array | string }[]): Promise<void> {
  await mkdir(DIST, { recursive: true });
  for (const { path, contents } of files) {
    await writeFile(`${path}.${process.pid}`, contents);
    await rename(`${path}.${process.pid}`, path);
  }
  const current = new Set(files.map(({ path }) => basename(path)));
  const stale = (await readdir(DIST)).filter((name) => name.endsWith('.js') && !current.has(name));
  await Promise.all(stale.map((name) => rm(join(DIST, name), { force: true })));
}

try {
  const bundles = await Promise.all([
    bundleProgram(),
    bundleContainer('sidecar', 'cli/sidecar.ts'),
    bundleContainer('gate', 'cli/gate/container.ts'),
    bundleContainer('front-proxy', 'cli/front-proxy/container.ts'),
    bundleTracing(),
  ]);
  const packages = bundledPackages(bundles.map(({ metafile }) => metafile));
  await publish([
    ...bundles.flatMap(({ outputFiles }) => outputFiles),
    { path: join(DIST, 'third-party-notices.txt'), contents: noticesFor(packages) },
    // For the release's SBOM, as package.json does not tell these from the development tools.
    { path: join(DIST, 'bundled.json'), contents: JSON.stringify([...new Set(packages.map(({ name }) => name))]) },
  ]);
} catch (error) {
  console.error(`build: ${messageOf(error)}`);
  process.exitCode = 1;
}
