// Every file that holds a secret, as editors and shells save it.
import { chmodSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { readAccess } from '../cli/pin/access.ts';
import { tokenFile } from '../cli/serve/sources.ts';
import { readCredentials } from '../core/upstream/credentials-dir.ts';
import { followKeys } from '../gate/callers/keys.ts';
import { loadClusterAccess } from '../operator/kube/config.ts';
import { certificateFiles } from '../proxy/listeners/http/tls.ts';
import { certify } from './support/guarded-nginx.ts';
import { folderOf } from './support/manifests.ts';

const NOBODY = 65534;
const KUBECONFIG = `current-context: a
contexts: [{ name: a, context: { cluster: a, user: a } }]
clusters: [{ name: a, cluster: { server: 'https://cluster.test', certificate-authority: ca.pem } }]
users: [{ name: a, user: { token: secret } }]
`;
const { ca, cert, key } = await certify('localhost');
const FILES = { 'ai.gpu': 'secret\n', 'ca.pem': ca, cert, key, kubeconfig: KUBECONFIG };

const savedBy = (save) => folderOf(Object.fromEntries(Object.entries(FILES).map(([name, text]) => [name, save(text)])));
const logger = () => ({ info: vi.fn(), error: vi.fn() });
const bundleIn = async (folder) =>
  (await readAccess({ url: 'https://gpu.test', caFile: join(folder, 'ca.pem') })).fields.tls.caBundle;
const pairIn = (folder) => certificateFiles(join(folder, 'cert'), join(folder, 'key')).read();

test.each([
  ['a byte order mark', (text) => `\ufeff${text}`],
  ['CRLF', (text) => text.replaceAll('\n', '\r\n')],
  ['UTF-16LE', (text) => Buffer.from(`\ufeff${text.replaceAll('\n', '\r\n')}`, 'utf16le')],
  ['UTF-16BE', (text) => Buffer.from(`\ufeff${text}`, 'utf16le').swap16()],
])('a file with %s reads as a clean one', async (_, save) => {
  const folder = savedBy(save);
  expect(await tokenFile(join(folder, 'ai.gpu')).read()).toBe('secret');
  expect((await readCredentials(folder))('ai.gpu')).toEqual({ text: 'secret' });
  expect((await followKeys(folder, logger()))('secret', 'secret')).toBe('ai.gpu');
  expect(await bundleIn(folder)).toBe(ca);
  await expect(pairIn(folder)).resolves.toBeDefined();
  const { config } = loadClusterAccess(join(folder, 'kubeconfig'), {});
  expect([config.getCurrentUser().token, config.getCurrentCluster().caFile]).toEqual([
    'secret',
    join(folder, 'ca.pem'),
  ]);
});

test('a file in another encoding is refused, with the cause', async () => {
  const folder = savedBy((text) => Buffer.from(`\xe9${text}`, 'latin1'));
  const [cause, log] = ['not UTF-8 text', logger()];
  await expect(tokenFile(join(folder, 'ai.gpu')).read()).rejects.toThrow(cause);
  expect((await readCredentials(folder))('ai.gpu').problem).toContain(cause);
  await followKeys(folder, log);
  expect(log.error).toHaveBeenCalledWith({ file: join(folder, 'ai.gpu') }, expect.stringContaining(cause));
  await expect(bundleIn(folder)).rejects.toThrow(cause);
  await expect(pairIn(folder)).rejects.toThrow(cause);
  expect(() => loadClusterAccess(join(folder, 'kubeconfig'), {})).toThrow(cause);
});

describe("the keys' folder", () => {
  async function follow() {
    const parent = folderOf({ 'keys/ann': 'one', 'keys/bob': 'two' });
    chmodSync(parent, 0o755);
    const [folder, log] = [join(parent, 'keys'), logger()];
    const keys = await followKeys(folder, log);
    const admits = (...holders) =>
      expect.poll(() => ['one', 'two'].map((key) => keys(key, 'secret')), { timeout: 10_000 }).toEqual(holders);
    await admits('ann', 'bob');
    return { folder, log, admits };
  }

  /** Root reads any file, so it goes on as another user. Returns what undoes it all. */
  function lock(path) {
    const asRoot = process.getuid() === 0;
    const unlock = () => {
      if (asRoot) process.seteuid(0);
      chmodSync(path, 0o755);
    };
    onTestFinished(unlock);
    chmodSync(path, 0);
    if (asRoot) process.seteuid(NOBODY);
    return unlock;
  }

  test('admits nobody while it is gone', async () => {
    const { folder, log, admits } = await follow();
    renameSync(folder, `${folder}.away`);
    await admits(undefined, undefined);
    expect(log.error).toHaveBeenCalledWith({ folder, problem: 'ENOENT' }, expect.stringContaining('cannot read'));
    renameSync(`${folder}.away`, folder);
    await admits('ann', 'bob');
  });

  test('admits nobody while it is unreadable', async () => {
    const { folder, admits } = await follow();
    const unlock = lock(folder);
    await admits(undefined, undefined);
    unlock();
    await admits('ann', 'bob');
  });

  test('loses only the key whose file is unreadable', async () => {
    const { folder, log, admits } = await follow();
    const unlock = lock(join(folder, 'ann'));
    await admits(undefined, 'bob');
    expect(log.error).toHaveBeenCalledWith({ file: join(folder, 'ann') }, 'key ignored: it cannot be read (EACCES)');
    unlock();
    await admits('ann', 'bob');
  });

  test('must be a folder at the start', async () => {
    const path = join(folderOf({}), 'keys');
    writeFileSync(path, 'one');
    await expect(followKeys(path, logger())).rejects.toThrow(`cannot read the folder --keys-dir ${path} (ENOTDIR)`);
  });
});
