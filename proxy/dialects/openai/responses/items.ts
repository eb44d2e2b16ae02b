import type {
  ResponseOutputItem,
  ResponseOutputText,
  ResponseReasoningItem,
  ResponseStreamEvent,
} from 'openai/resources/responses/responses';
import { TextPieces } from '../../../../core/util/pieces.ts';
import type { Output } from '../../../inference.ts';
import { newId } from '../../common/ids.ts';
import type { IdentifiedCall } from '../../common/tools.ts';
import { customInput, type Declared, declarationOf } from '../tools.ts';
import { tokenLogprob } from '../wire.ts';

type Unnumbered<T> = T extends unknown ? Omit<T, 'sequence_number'> : never;
export type ResponseEvent = Unnumbered<ResponseStreamEvent>;

type Status = 'in_progress' | 'completed' | 'incomplete';
type Content = Required<ResponseOutputText> | ResponseReasoningItem.Content;

/** An item that is still being written. It has one content part. */
interface Draft {
  at: { item_id: string; output_index: number; content_index: 0 };
  /** The part's text is filled in when the draft is closed. */
  part: Content;
}

/** Builds a response's output items, and tells `emit` of each step as a stream would. */
export class Items {
  readonly done: ResponseOutputItem[] = [];
  readonly #emit: (event: ResponseEvent) => void;
  readonly #text = new TextPieces();
  #draft: Draft | undefined;

  /** `emit` must be finished with an event when it returns: the parts in it go on growing. */
  constructor(emit: (event: ResponseEvent) => void = () => {}) {
    this.#emit = emit;
  }

  add({ text, thinking, logprobs }: Output): void {
    if (thinking) this.#write({ type: 'reasoning_text', text: thinking });
    // The API has no place for the log probabilities of reasoning.
    if (text || (logprobs && !thinking)) {
      this.#write({ type: 'output_text', text, annotations: [], logprobs: logprobs?.map(tokenLogprob) ?? [] });
    }
  }

  /** Calls arrive whole, so a cut leaves only the item that was being written incomplete. */
  finish(calls: IdentifiedCall[], declared: readonly Declared[], status: Status): void {
    // Even an empty answer is a message: agents that find no item ask again.
    if (!this.#draft && calls.length === 0) this.add({ text: '', logprobs: [] });
    this.#close(status);
    for (const call of calls) this.#call(call, declarationOf(call.name, declared));
  }

  #write(piece: Content): void {
    const { at, part } = this.#draft?.part.type === piece.type ? this.#draft : this.#open(piece.type);
    this.#text.add(piece.text);
    if (piece.type === 'output_text' && part.type === 'output_text') {
      for (const entry of piece.logprobs) part.logprobs.push(entry);
      this.#emit({ type: 'response.output_text.delta', ...at, delta: piece.text, logprobs: piece.logprobs });
    } else {
      this.#emit({ type: 'response.reasoning_text.delta', ...at, delta: piece.text });
    }
  }

  #open(type: Content['type']): Draft {
    this.#close('completed');
    const output_index = this.done.length;
    const item_id = newId(type === 'output_text' ? 'msg_' : 'rs_');
    const part: Content =
      type === 'output_text' ? { type, text: '', annotations: [], logprobs: [] } : { type, text: '' };
    const draft: Draft = { at: { item_id, output_index, content_index: 0 }, part };
    this.#emit({ type: 'response.output_item.added', output_index, item: itemOf(draft, 'in_progress') });
    this.#emit({ type: 'response.content_part.added', ...draft.at, part });
    this.#draft = draft;
    return draft;
  }

  #close(status: Status): void {
    if (!this.#draft) return;
    const { at, part } = this.#draft;
    part.text = this.#text.take();
    this.#emit(
      part.type === 'output_text'
        ? { type: 'response.output_text.done', ...at, text: part.text, logprobs: part.logprobs }
        : { type: 'response.reasoning_text.done', ...at, text: part.text },
    );
    this.#emit({ type: 'response.content_part.done', ...at, part });
    this.#commit(itemOf(this.#draft, status));
    this.#draft = undefined;
  }

  #call(call: IdentifiedCall, declared: Declared | undefined): void {
    const { kind, name, namespace } = declared ?? { kind: 'function', name: call.name };
    const output_index = this.done.length;
    const item_id = newId({ function: 'fc_', custom: 'ctc_', search: 'tsc_' }[kind]);
    const at = { item_id, output_index };
    const ids = { id: item_id, call_id: call.id };
    const announce = (item: ResponseOutputItem) =>
      this.#emit({ type: 'response.output_item.added', output_index, item });

    if (kind === 'search') {
      const item = { type: 'tool_search_call', ...ids, execution: 'client', arguments: call.arguments } as const;
      announce({ ...item, status: 'in_progress' });
      this.#commit({ ...item, status: 'completed' });
    } else if (kind === 'custom') {
      const item = { type: 'custom_tool_call', ...ids, name, namespace } as const;
      const input = customInput(call);
      announce({ ...item, input: '' });
      this.#emit({ type: 'response.custom_tool_call_input.delta', ...at, delta: input });
      this.#emit({ type: 'response.custom_tool_call_input.done', ...at, input });
      this.#commit({ ...item, input });
    } else {
      const item = { type: 'function_call', ...ids, name, namespace } as const;
      const json = JSON.stringify(call.arguments);
      announce({ ...item, arguments: '', status: 'in_progress' });
      this.#emit({ type: 'response.function_call_arguments.delta', ...at, delta: json });
      this.#emit({ type: 'response.function_call_arguments.done', ...at, arguments: json });
      this.#commit({ ...item, arguments: json, status: 'completed' });
    }
  }

  #commit(item: ResponseOutputItem): void {
    this.#emit({ type: 'response.output_item.done', output_index: this.done.length, item });
    this.done.push(item);
  }
}

/** An item is announced empty, and its part follows in an event of its own. */
function itemOf({ at: { item_id: id }, part }: Draft, status: Status): ResponseOutputItem {
  const empty = status === 'in_progress';
  return part.type === 'output_text'
    ? { type: 'message', id, status, role: 'assistant', content: empty ? [] : [part] }
    : { type: 'reasoning', id, status, summary: [], content: empty ? [] : [part] };
}
