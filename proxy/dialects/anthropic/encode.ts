import type {
  Message,
  RawContentBlockDelta,
  RawMessageStreamEvent,
  StopReason,
  TextBlock,
  ThinkingBlock,
  ToolUseBlock,
  Usage,
} from '@anthropic-ai/sdk/resources/messages';
import type { Ending, Output } from '../../inference.ts';
import type { Encoder, StreamEncoder } from '../../listeners/http/encoder.ts';
import type { Result } from '../../pipeline/pipeline.ts';
import { newId } from '../common/ids.ts';
import { callsOf, type DecodedChat } from '../common/tools.ts';
import { EVENT_STREAM, event } from '../sse.ts';
import { errorBody } from './errors.ts';

type Block = TextBlock | ThinkingBlock | ToolUseBlock;

export function messageEncoder(decoded: DecodedChat): Encoder {
  if (decoded.request.stream) return streamOf(decoded);
  return {
    whole(result) {
      const message: Message = {
        ...blank(decoded),
        content: blocksOf(result.output, decoded),
        stop_reason: stopReason(result),
        usage: usageOf(result.ending),
      };
      return { ...message, inference_provenance: result.provenance };
    },
  };
}

function streamOf(decoded: DecodedChat): StreamEncoder {
  const pending: string[] = [];
  const emit = (data: RawMessageStreamEvent, extra?: object) => pending.push(event({ ...data, ...extra }, data.type));
  const flush = () => pending.splice(0).join('');
  let index = -1;
  let open: Block['type'] | undefined;

  /** Text and thinking continue a block of their kind. Each call has its own. */
  function write(block: Block): void {
    if (block.type !== open || block.type === 'tool_use') {
      close();
      emit({ type: 'content_block_start', index: ++index, content_block: emptied(block) });
      open = block.type;
    }
    emit({ type: 'content_block_delta', index, delta: deltaOf(block) });
  }

  function close(): void {
    if (open) emit({ type: 'content_block_stop', index });
  }

  emit({ type: 'message_start', message: blank(decoded) });
  return {
    contentType: EVENT_STREAM,
    part(output) {
      for (const block of prose(output)) write(block);
      return flush();
    },
    end(result) {
      const { output, ending, provenance } = result;
      for (const block of blocksOf(output, decoded)) write(block);
      close();
      const delta = { stop_reason: stopReason(result), stop_sequence: null, stop_details: null, container: null };
      // A backend counts the prompt's tokens only at the end, so both counts come here.
      emit({ type: 'message_delta', delta, usage: usageOf(ending) }, { inference_provenance: provenance });
      emit({ type: 'message_stop' });
      return flush();
    },
    error: (error) => event(errorBody(error), 'error'),
    ping: event({ type: 'ping' }, 'ping'),
  };
}

function prose({ text, thinking }: Output): Block[] {
  const blocks: Block[] = [];
  if (thinking) blocks.push({ type: 'thinking', thinking, signature: '' });
  if (text) blocks.push({ type: 'text', text, citations: null });
  return blocks;
}

/** The blocks of a finished answer, tool calls included. */
function blocksOf(output: Output, decoded: DecodedChat): Block[] {
  const calls = callsOf(output, decoded, 'toolu_').map(
    ({ id, name, arguments: input }): Block => ({ type: 'tool_use', id, name, input, caller: { type: 'direct' } }),
  );
  return [...prose(output), ...calls];
}

/** A stream starts a block empty, and fills it with deltas. */
function emptied(block: Block): Block {
  if (block.type === 'text') return { ...block, text: '' };
  return block.type === 'thinking' ? { ...block, thinking: '' } : { ...block, input: {} };
}

function deltaOf(block: Block): RawContentBlockDelta {
  if (block.type === 'text') return { type: 'text_delta', text: block.text };
  if (block.type === 'thinking') return { type: 'thinking_delta', thinking: block.thinking };
  return { type: 'input_json_delta', partial_json: JSON.stringify(block.input) };
}

/** A cut outranks tool calls. A backend does not tell a stop sequence from the end of a turn. */
function stopReason({ output, ending }: Result): StopReason {
  if (ending.finish === 'length') return 'max_tokens';
  return output.toolCalls?.length ? 'tool_use' : 'end_turn';
}

function blank({ model }: DecodedChat): Message {
  return {
    id: newId('msg_'),
    type: 'message',
    role: 'assistant',
    model,
    content: [],
    stop_reason: null,
    stop_sequence: null,
    stop_details: null,
    container: null,
    diagnostics: null,
    usage: usageOf({}),
  };
}

function usageOf({ promptTokens = 0, outputTokens = 0 }: Partial<Ending>): Usage {
  return {
    input_tokens: promptTokens,
    output_tokens: outputTokens,
    cache_creation_input_tokens: 0,
    cache_read_input_tokens: 0,
    cache_creation: null,
    output_tokens_details: null,
    server_tool_use: null,
    service_tier: null,
    inference_geo: null,
    speed: null,
  };
}
