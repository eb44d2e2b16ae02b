// Images that only one test needs, built when it runs.
import { copyFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { tempDir } from '../../../scripts/lab/cleanup.ts';
import { run } from '../../../scripts/lab/process.ts';
import { toolPath } from '../../../scripts/lab/tools.ts';
import { ROOT } from '../../../scripts/launcher/paths.js';
import { settings } from './cluster.ts';

const NGINX_FILES = ['sbin/nginx', 'lib/libpcre2-8.so.0', 'lib/libssl.so.3', 'lib/libcrypto.so.3', 'lib/libz.so.1'];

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

/** Files of a tool in .tools/, on top of the image under test. `files` maps each to its place in the image. */
function toolImage(tool, files) {
  if (process.platform !== 'linux') throw new Error(`${tool}'s image is made from .tools/, so this test needs Linux`);
  const { path } = tempDir(tool);
  const copies = Object.entries(files).map(([file, place], index) => {
    copyFileSync(join(toolPath(tool), '../..', file), join(path, String(index)));
    return `COPY --chmod=555 ${index} ${place}`;
  });
  const base = `FROM ${settings.image.repository}:${settings.image.tag}`;
  writeFileSync(join(path, 'Dockerfile'), [base, ...copies].join('\n'));
  return buildAndLoad(`localhost/modelpin-${tool}:e2e`, path);
}

export const nginxImage = () =>
  toolImage('nginx', Object.fromEntries(NGINX_FILES.map((file) => [file, `/nginx/${file}`])));

export const craneImage = () => toolImage('crane', { 'bin/crane': '/crane' });
