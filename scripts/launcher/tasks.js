import { join } from 'node:path';
import { ROOT } from './paths.js';
import { TOOLS } from './pins.js';

/** @import { Tool } from './pins.js' */

/**
 * @typedef {object} Task
 * @property {Tool[]} tools Installed first and put on PATH, the earliest winning.
 * @property {(args: string[]) => [command: string, ...args: string[]][]} steps Run in order, until one fails.
 * @property {boolean} [inCallersFolder] For a task whose arguments name the user's own files.
 */

/**
 * @param {string} suite One of those in scripts/e2e/main.ts.
 * @returns {Task}
 */
function onCluster(suite) {
  return {
    tools: ['node', 'kubectl', 'helm', 'kind', 'nginx', 'crane', 'llama.cpp'],
    steps: (args) => [
      ['node', 'scripts/build.ts'],
      ['node', 'scripts/e2e/main.ts', suite, ...args],
    ],
  };
}

/** @type {Tool[]} */
const PYTHON_TOOLS = ['python', 'uv'];
/** @type {Tool[]} */
const BENCH_TOOLS = ['wrk', ...PYTHON_TOOLS];

/** @type {Record<string, Task>} */
export const TASKS = {
  start: {
    tools: ['node', 'etcd', 'kube-apiserver', 'kubectl', 'ollama-0.24.0', 'crane', 'llama.cpp'],
    steps: (args) => [['node', 'scripts/demo/main.ts', ...args]],
  },
  test: {
    tools: /** @type {Tool[]} */ (Object.keys(TOOLS)).filter((tool) => !BENCH_TOOLS.includes(tool)),
    steps: (args) => [
      ['node', 'scripts/build.ts'],
      ['vitest', 'run', ...args],
    ],
  },
  'test:clients': {
    tools: ['node', 'ollama-0.24.0', 'llama.cpp', ...PYTHON_TOOLS],
    steps: (args) => [['vitest', 'run', '--config', 'test/clients/vitest.config.ts', ...args]],
  },
  'test:registry': {
    tools: ['node', 'ollama-0.24.0'],
    steps: (args) => [['vitest', 'run', '--config', 'test/registry/vitest.config.ts', ...args]],
  },
  'test:e2e': onCluster('test'),
  'bench:delivery': onCluster('delivery'),
  bench: {
    tools: [
      'node',
      'etcd',
      'kube-apiserver',
      'kubectl',
      'ollama-0.24.0',
      'llama.cpp',
      'nginx',
      'crane',
      ...BENCH_TOOLS,
    ],
    steps: (args) => [
      ['node', 'scripts/build.ts'],
      ['node', 'test/bench/main.ts', ...args],
    ],
  },
  chaos: {
    tools: ['node', 'ollama-0.24.0', 'llama.cpp'],
    steps: (args) => [
      ['node', 'scripts/build.ts'],
      ['node', 'test/chaos/main.ts', ...args],
    ],
  },
  'chaos:schemas': {
    tools: ['node', 'ollama-0.11.11', 'ollama-0.13.5', 'ollama-0.24.0'],
    steps: (args) => [
      ['node', 'scripts/build.ts'],
      ['node', 'test/chaos/schemas/main.ts', ...args],
    ],
  },
  modelpin: {
    tools: ['node'],
    steps: (args) => [['node', join(ROOT, 'cli/main.ts'), ...args]],
    inCallersFolder: true,
  },
  build: {
    // Also runs when the package is installed from Git, where a Node that can run TypeScript needs no second one.
    tools: process.features.typescript ? [] : ['node'],
    steps: (args) => [['node', 'scripts/build.ts', ...args]],
  },
  crds: {
    tools: ['node'],
    steps: (args) => [['node', 'scripts/crds.ts', ...args]],
  },
  lint: {
    tools: ['node'],
    steps: (args) => [['biome', 'check', '--error-on-warnings', '.', ...args], ['tsc']],
  },
};
