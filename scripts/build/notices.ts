// The licences of the packages in the bundles, which have to go wherever their code goes.
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Metafile } from 'esbuild';
import { ROOT } from '../launcher/paths.js';

const PACKAGE_FOLDER = /^(.*\/)?node_modules\/(@[^/]+\/)?[^/]+/;
const LEGAL_FILE = /^(licen[cs]e|copying|copyright|notice)/i;

interface BundledPackage {
  folder: string;
  name: string;
  version: string;
  license?: string;
}

/** Those with code in an output, by name. */
export function bundledPackages(metafiles: readonly Metafile[]): BundledPackage[] {
  const folders = metafiles
    .flatMap(({ outputs }) => Object.values(outputs))
    .flatMap(({ inputs }) => Object.entries(inputs))
    .flatMap(([file, { bytesInOutput }]) => (bytesInOutput > 0 && PACKAGE_FOLDER.exec(file)?.[0]) || []);
  return [...new Set(folders)]
    .map((path): BundledPackage => {
      const folder = join(ROOT, path);
      const { name, version, license } = JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8'));
      return { folder, name, version, license };
    })
    .sort((a, b) => `${a.name} ${a.version}`.localeCompare(`${b.name} ${b.version}`, 'en'));
}

export function noticesFor(packages: readonly BundledPackage[]): string {
  // One version may be installed in several folders.
  const notices = new Set(packages.map(noticeFor));
  return `${["modelpin's bundles hold code from these packages.", ...notices].join(`\n\n${'='.repeat(80)}\n`)}\n`;
}

function noticeFor({ folder, name, version, license }: BundledPackage): string {
  const texts = readdirSync(folder, { withFileTypes: true })
    .filter((entry) => entry.isFile() && LEGAL_FILE.test(entry.name))
    .map((entry) => readFileSync(join(folder, entry.name), 'utf8').trim());
  if (!license && texts.length === 0) throw new Error(`${name} is bundled, but states no licence`);
  return [`${name} ${version}${license ? ` (${license})` : ''}`, ...texts].join('\n\n');
}
