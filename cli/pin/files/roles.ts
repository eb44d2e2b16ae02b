// Whether a file is what its role says, so that a mistake shows here and not in a server that fails to load.
import { type ModelHeader, readHeader } from '../../../core/llama/header.ts';
import type { LockedFile, Role } from '../../../core/llama/lock.ts';
import { messageOf } from '../../../core/util/errors.ts';
import { decodeText } from '../../../core/util/text.ts';
import { DeliveryError } from '../../../delivery/error.ts';
import type { ModelFile } from './model-file.ts';

const MAX_TEMPLATE_BYTES = 1024 * 1024;

const KINDS = {
  model: 'a model: give it as --weights',
  projector: 'a projector: give it as --projector',
  adapter: 'an adapter: give it as --adapter',
  other: 'no model, projector or adapter',
};

/** The header of one file, or of the shards of one. */
export async function checkGguf(role: Exclude<Role, 'template'>, shards: readonly ModelFile[]): Promise<ModelHeader> {
  const label = shards[0]?.label;
  const header = await headerOf(shards).catch((cause: unknown) => {
    if (cause instanceof Error && cause.cause instanceof DeliveryError) throw cause;
    throw new Error(`${label} cannot be read as a GGUF file (${messageOf(cause)})`);
  });
  if (header.leastBytes > (shards[0]?.size ?? 0))
    throw new Error(`${label} is cut off: its tensors go on past its end`);
  const { 'split.no': at = 0, 'split.count': count = 1 } = header.info;
  if (at !== 0 || Math.max(1, Number(count)) !== shards.length) {
    const shard = `shard ${Number(at) + 1} of ${Number(count)}`;
    throw new Error(`${label} is ${shard}, and llama-server needs names such as NAME-00001-of-00002.gguf that say so`);
  }
  const kind = kindOf(header);
  if (kind !== (role === 'weights' || role === 'draft' ? 'model' : role)) throw new Error(`${label} is ${KINDS[kind]}`);
  return header;
}

/** The template's text. */
export async function checkTemplate({ label, size, read }: ModelFile): Promise<string> {
  const bytes = size <= MAX_TEMPLATE_BYTES ? await read(0, MAX_TEMPLATE_BYTES) : undefined;
  const text = bytes && !bytes.includes(0) ? decodeText(bytes) : undefined;
  if (text && /\{[{%]/.test(text)) return text;
  throw new Error(`${label} is no chat template, which is Jinja in UTF-8 of at most 1 MiB`);
}

export async function describeFiles(role: Role, files: readonly ModelFile[]): Promise<Omit<LockedFile, 'mediaType'>[]> {
  return Promise.all(files.map(async ({ name, size, digest }) => ({ role, name, size, digest: await digest() })));
}

function kindOf({ architecture, info }: ModelHeader): keyof typeof KINDS {
  const type = info['general.type'] ?? 'model';
  if (architecture === 'clip') return 'projector';
  if (type === 'adapter') return 'adapter';
  return type === 'model' && 'general.architecture' in info && architecture !== 'controlvector' ? 'model' : 'other';
}

/** The GGUF library takes only URLs and a `fetch`, so each shard gets a URL that is never dialled. */
function headerOf(shards: readonly ModelFile[]): Promise<ModelHeader> {
  const byUrl = new Map(shards.map((file, at) => [`https://shard.invalid/${at}`, file]));
  return readHeader([...byUrl.keys()], async (url, request) => {
    const file = byUrl.get(String(url));
    const [start = 0, last = 0] = new Headers(request?.headers).get('range')?.match(/\d+/g)?.map(Number) ?? [];
    const bytes = await file?.read(start, last + 1);
    const headers = { 'content-range': `bytes ${start}-${last}/${file?.size}` };
    return new Response(bytes && new Uint8Array(bytes), { status: 206, headers });
  });
}
