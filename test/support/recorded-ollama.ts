import { readdirSync, readFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { CASES } from '../../scripts/lab/ollama-cases.ts';
import { startScripted } from './scripted-ollama.ts';

const FOLDER = join(import.meta.dirname, '../fixtures/ollama');

/** Pairs of a version and its replies, by case. `scripts/lab/ollama-record.ts` writes them. */
export const RECORDINGS = readdirSync(FOLDER).map((file) => [
  basename(file, '.json'),
  JSON.parse(readFileSync(join(FOLDER, file), 'utf8')),
]);

const textOf = (body) => String(body.messages?.at(-1).content ?? body.input ?? body.prompt);

/** Gives the reply of the case `name` to that case's text, and to any other text the reply to a short one. */
export function startRecorded(replies, name) {
  const play = (response, played) => {
    const { status, type, body } = replies[played];
    response.writeHead(status, { 'Content-Type': type }).end(body);
  };
  const { models } = JSON.parse(replies.tags.body);
  const modelOf = ({ model }) =>
    (models.find(({ digest }) => model === `sha256-${digest}`)?.name ?? model).replace(':latest', '');
  return startScripted({
    routes: {
      '/api/version': ({ response }) => play(response, 'version'),
      '/api/tags': ({ response }) => play(response, 'tags'),
      '/api/ps': ({ response }) => play(response, 'ps'),
      '/api/show': ({ response, body }) => play(response, `show ${modelOf(body)}`),
    },
    answer({ response, path, body }) {
      const [route, model] = [basename(path), modelOf(body)];
      if (name && path === CASES[name].path && textOf(body) === textOf(CASES[name].body)) play(response, name);
      else if (!route.startsWith('embed')) play(response, `${route} ${model}: one token`);
      else play(response, `${route}: ${model === 'embedder' ? 'length 1' : 'chat model'}`);
    },
  });
}
