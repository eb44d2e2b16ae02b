import { expect, test } from 'vitest';
import { blobOf, clientWith, readBlob, scripted } from '../../test/support/registry.ts';
import { explanationOf } from './explanation.ts';

const BLOB = blobOf('weights');
const wordsOf = (body, type = '', secrets = []) =>
  explanationOf(Buffer.from(typeof body === 'string' ? body : JSON.stringify(body)), type, secrets).words;

test.each([
  [{ errors: [{ code: 'DENIED', message: 'quota is used up' }, { message: 'pay' }] }, 'quota is used up; pay'],
  [{ errors: [{ message: 'manifest invalid', detail: { message: 'bad layer' } }] }, 'manifest invalid; bad layer'],
  [{ error: 'this tag is split over several files' }, 'this tag is split over several files'],
  [{ error: { message: 'gated model' } }, 'gated model'],
  [{ details: 'incorrect username or password' }, 'incorrect username or password'],
  ['\ufeffaccept the licence first\r\n', 'accept the licence first'],
  ['a\u001b[2J\u202eb\n\nc', 'a [2Jb c'],
  ['word '.repeat(1000), `${'word '.repeat(40)}…`],
  [`no blob sha256:${BLOB.digest}`, `no blob sha256:${BLOB.digest}`],
  ['no Qwen3-235B-A22B-Instruct-Q4_K_M-00001-of-00003', 'no Qwen3-235B-A22B-Instruct-Q4_K_M-00001-of-00003'],
  ['Get "https://me:pw@s3.test/a?X-Sig=abc&b=1": EOF', 'Get "https://s3.test/a?[redacted]": EOF'],
  ['token eyJhbGci.eyJz-dWIi.c2ln is old', 'token [redacted] is old'],
  [`key ${'k3Y'.repeat(12)} is old`, 'key [redacted] is old'],
])('an explanation is shown: %#', (body, words) => {
  expect(wordsOf(body)).toBe(words);
});

test.each([
  ['<html><body>502</body></html>', ''],
  ['Bad gateway', 'text/html'],
  ['<?xml version="1.0"?><Error><SignatureProvided>a</SignatureProvided></Error>', ''],
  ['{"errors":[{"message":"cut sho', 'application/json'],
  ['{"errors":[null,3,{"message":{}}],"error":7}', 'application/json'],
  ['\0\0binary', ''],
])('%j of the type %j says nothing', (body, type) => {
  expect(wordsOf(body, type)).toBe('');
});

test('a login is not shown in any form in which a registry or its token server echoes it', async () => {
  const login = { username: 'ann', password: 'p@ss wörd' };
  const basic = Buffer.from('ann:p@ss wörd').toString('base64');
  const echo = ({ headers }) =>
    `${headers.authorization}, ${basic}, ${login.password}, ${encodeURIComponent(login.password)}`;
  const tokens = await scripted((request, reply) =>
    request.url.includes('good') ? reply.end('{"token":"t0ken"}') : reply.writeHead(500).end(echo(request)),
  );
  const { url } = await scripted((request, reply) =>
    reply.writeHead(401, { 'www-authenticate': `Bearer realm="${tokens.url}"` }).end(echo(request)),
  );
  const client = clientWith({ [url]: login });
  const hidden = '[redacted], [redacted], [redacted], [redacted]"';
  await expect(readBlob(client, `${url}/good`, BLOB)).rejects.toThrow(`answered 401, saying "Bearer ${hidden}`);
  await expect(readBlob(client, `${url}/bad`, BLOB)).rejects.toThrow(`answered 500, saying "Basic ${hidden}`);
});

test('a signature is not shown when the server that was redirected to echoes it', async () => {
  const cdn = await scripted((_, reply) =>
    reply.writeHead(403).end('ab/cd+ef, ab%2Fcd%2Bef or 0a1b-2c3d-4e5f-6a7b is old'),
  );
  const location = `${cdn.url}/0a1b-2c3d-4e5f-6a7b/blob?sig=ab%2Fcd%2Bef`;
  const { repository } = await scripted((_, reply) => reply.writeHead(307, { location }).end());
  await expect(readBlob(clientWith({}), repository, BLOB)).rejects.toThrow(
    'answered 403, saying "[redacted], [redacted] or [redacted] is old"',
  );
});
