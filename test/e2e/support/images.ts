// Images that only one test needs, built when it runs.
import { copyFileSync, readdirSync, realpathSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { tempDir } from '../../../scripts/lab/cleanup.ts';
import { run } from '../../../scripts/lab/process.ts';
import { toolPath } from '../../../scripts/lab/tools.ts';
import { ROOT } from '../../../scripts/launcher/paths.js';
import { settings } from './cluster.ts';

const NGINX_FILES = ['sbin/nginx', 'lib/libpcre2-8.so.0', 'lib/libssl.so.3', 'lib/libcrypto.so.3', 'lib/libz.so.1'];
/** Those of MKL's libraries that it opens as it runs, with the variables in LLAMA_IMAGE. */
const MKL_FILE = /^libmkl_(core|intel_lp64|sequential|def|avx2)\.so\.\d+$/;
/** As llama.cpp's own image: root, in /app, on every address, and with no CMD. */
const LLAMA_IMAGE = [
  'USER 0:0',
  'WORKDIR /app',
  'ENV LLAMA_ARG_HOST=0.0.0.0 MKL_THREADING_LAYER=SEQUENTIAL MKL_ENABLE_INSTRUCTIONS=AVX2',
  'ENTRYPOINT ["/app/bin/llama-server"]',
];

async function shell(cwd, command, ...args) {
  const { code, stdout, stderr } = await run('sh', ['-c', `${command} "$@"`, 'sh', ...args], { cwd });
  if (code !== 0) throw new Error(`${command} ${args.join(' ')}: ${stderr.trim()}`);
  return stdout;
}

async function buildAndLoad(image, context) {
  await shell(ROOT, settings.build, `--tag=${image}`, context);
  await shell(ROOT, settings.load, image);
  return image;
}

const prefixOf = (tool, program) => join(realpathSync(toolPath(tool, program)), '../..');

/** Files of a tool in .tools/, on top of the image under test. `files` maps each to its place in the image. */
function toolImage(tool, files, { name = `modelpin-${tool}`, program = tool, lines = [] } = {}) {
  if (process.platform !== 'linux') throw new Error(`${tool}'s image is made from .tools/, so this test needs Linux`);
  const { path } = tempDir(tool);
  const copies = Object.entries(files).map(([file, place], index) => {
    copyFileSync(join(prefixOf(tool, program), file), join(path, String(index)));
    return `COPY --chmod=555 ${index} ${place}`;
  });
  const base = `FROM ${settings.image.repository}:${settings.image.tag}`;
  writeFileSync(join(path, 'Dockerfile'), [base, ...copies, ...lines].join('\n'));
  return buildAndLoad(`localhost/${name}:e2e`, path);
}

export const nginxImage = () =>
  toolImage('nginx', Object.fromEntries(NGINX_FILES.map((file) => [file, `/nginx/${file}`])));

export const craneImage = () => toolImage('crane', { 'bin/crane': '/crane' });

/** Named as llama.cpp's own, which is how injection knows it. */
export async function llamaImage() {
  const [tool, program] = ['llama.cpp', 'llama-server'];
  const prefix = prefixOf(tool, program);
  const linked = (await shell(ROOT, 'ldd', join(prefix, 'bin', program))).match(/(?<==> ).+(?= \(0x)/g);
  const libraries = [
    ...linked.filter((path) => path.startsWith(prefix)).map((path) => basename(path)),
    ...readdirSync(join(prefix, 'lib')).filter((file) => MKL_FILE.test(file)),
  ];
  const files = [`bin/${program}`, ...libraries.map((file) => `lib/${file}`)].map((file) => [file, `/app/${file}`]);
  return toolImage(tool, Object.fromEntries(files), { name: tool, program, lines: LLAMA_IMAGE });
}
