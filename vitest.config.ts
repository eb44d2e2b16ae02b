import { join } from 'node:path';
import { defineConfig } from 'vitest/config';
import { BaseSequencer, type TestSpecification } from 'vitest/node';

// Workers and the programs that tests start inherit this. It halves the start of a command that runs from source.
process.env.NODE_COMPILE_CACHE ??= join(import.meta.dirname, 'node_modules/.cache/compile');
// A gate that a test starts must not remember its hashes in the developer's own state folder.
process.env.XDG_STATE_HOME = join(import.meta.dirname, 'node_modules/.cache/state');

/** Vitest goes by file size, which leaves short but slow files to run alone at the end. Unit tests fill that gap. */
class IntegrationFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]): Promise<TestSpecification[]> {
    const rank = ({ moduleId }: TestSpecification) => (moduleId.includes('/test/integration/') ? 0 : 1);
    return (await super.sort(files)).toSorted((a, b) => rank(a) - rank(b));
  }
}

export default defineConfig({
  test: {
    include: ['**/*.test.ts'],
    exclude: [
      '**/node_modules/**',
      '.tools/**',
      'dist/**',
      'test/e2e/**',
      'test/bench/**',
      'test/{clients,registry}/**',
    ],
    // Integration tests start real servers, which need cores of their own and are slow on a busy machine.
    maxWorkers: 2,
    sequence: { sequencer: IntegrationFirst },
    testTimeout: 60_000,
    hookTimeout: 180_000,
  },
});
