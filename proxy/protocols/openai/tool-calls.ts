import * as z from 'zod';
import { UpstreamError } from '../../../core/upstream/error.ts';
import { isObject, type JsonObject, parseArguments } from '../../../core/util/json.ts';
import { TextPieces } from '../../../core/util/pieces.ts';
import type { ToolCall } from '../../inference.ts';

/** What a call costs to keep, roughly, before its text. */
const CALL_BYTES = 384;

/** Some servers give the arguments as an object. */
const argumentText = z.union([z.string(), z.custom<JsonObject>(isObject).transform((value) => JSON.stringify(value))]);

export const toolCallFragment = z.object({
  index: z.int().nullish(),
  id: z.string().nullish(),
  function: z.object({ name: z.string().nullish(), arguments: argumentText.nullish() }).nullish(),
});
type Fragment = z.output<typeof toolCallFragment>;

interface Draft {
  id: string | undefined;
  name: string;
  pieces: TextPieces;
}

/** Puts tool calls together from their fragments. Those of parallel calls may come interleaved. */
export class ToolCalls {
  readonly #drafts: Draft[] = [];
  readonly #open = new Map<Fragment['index'], Draft>();
  bytes = 0;

  /** In a message that was not streamed, each entry is `whole`: a call of its own, whatever its index. */
  add(fragments: Fragment[], whole: boolean): void {
    for (const fragment of fragments) {
      if (whole) this.#open.clear();
      const draft = this.#draftFor(fragment);
      const { name, arguments: text } = fragment.function ?? {};
      draft.id ||= fragment.id || undefined;
      draft.name ||= name ?? '';
      draft.pieces.add(text ?? '');
      this.bytes += (name?.length ?? 0) + (text?.length ?? 0);
    }
  }

  /**
   * An answer that ended `atLimit` loses the calls that are not whole, and is then `cut`. A call with no arguments may
   * have no text for them, but so has one that was cut just after its name.
   */
  assemble(atLimit: boolean): { calls: ToolCall[]; cut: boolean } {
    const calls = this.#drafts.flatMap(({ id, name, pieces }) => {
      const text = pieces.take();
      const values = text.trim() === '' && !atLimit ? {} : parseArguments(text);
      if (name && values) return [{ id, name, arguments: values }];
      if (atLimit) return [];
      throw new UpstreamError('incomplete', 'a tool call could not be parsed');
    });
    return { calls, cut: calls.length < this.#drafts.length };
  }

  /** Not every server numbers its calls: some give no index, and some give each the index 0. */
  #draftFor({ index, id, function: call }: Fragment): Draft {
    const open = this.#open.get(index);
    const renamed = open?.name && open.name !== call?.name;
    const begins = id && open?.id ? id !== open.id : call?.name && (typeof index !== 'number' || renamed);
    if (open && !begins) return open;
    const draft = { id: undefined, name: '', pieces: new TextPieces() };
    this.#drafts.push(draft);
    this.#open.set(index, draft);
    this.bytes += CALL_BYTES + (id?.length ?? 0);
    return draft;
  }
}
