import { expect, test } from 'vitest';
import { callsOf, forbidHostedTools } from './tools.ts';

test("a backend's id is kept, unless it is missing or taken", () => {
  const toolCalls = ['a', 'a', undefined, ''].map((id) => ({ id, name: 'sun', arguments: {} }));
  const ids = callsOf({ toolCalls }, { parallelCalls: true }, 'call_').map(({ id }) => id);
  expect(ids).toEqual(['a', ...Array(3).fill(expect.stringMatching(/^call_[0-9a-f]{32}$/))]);
  expect(new Set(ids).size).toBe(4);
});

test.each([
  [{ tools: [{ type: 'function' }, { type: 'web_search_preview' }] }, 'tools[1]: "web_search_preview"'],
  [{ tools: [{ type: 'code_execution_20250825' }] }, 'tools[0]: "code_execution_20250825"'],
  [{ tools: [{ type: 'mcp' }] }, 'tools[0]: "mcp"'],
  [{ web_search_options: {} }, 'web_search_options:'],
  [{ mcp_servers: [{ type: 'url' }] }, 'mcp_servers:'],
])('a hosted tool is forbidden by name (%#)', (body, message) => {
  expect(() => forbidHostedTools(body)).toThrow(
    expect.objectContaining({ code: 'forbidden', message: expect.stringContaining(message) }),
  );
});

test("a client's own tool may have any name", () => {
  const body = { tools: [null, { type: 'function', name: 'web_search' }], mcp_servers: [], web_search_options: null };
  expect(() => forbidHostedTools(body)).not.toThrow();
});
