import type { OllamaClient } from '../../core/upstream/ollama-client.ts';
import type { Crashes } from '../callers/crashes.ts';
import type { Delivery } from '../delivery/delivery.ts';
import type { FairQueue } from '../queue/fair-queue.ts';
import type { StoreFaults } from '../store/faults.ts';

/** What a gate before Ollama works with. */
export interface OllamaParts {
  ollama: OllamaClient;
  queue(): FairQueue;
  crashes: Crashes;
  delivery: Delivery;
  /** Undefined with no store. */
  faults: StoreFaults | undefined;
}
