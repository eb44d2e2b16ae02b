import { hash } from 'node:crypto';
import { mkdir, readFile, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import * as z from 'zod';
import type { Descriptor } from '../../core/registry/manifest.ts';
import type { Repository } from '../../core/registry/repository.ts';
import { parseObject } from '../../core/util/json.ts';

const place = z.object({ url: z.url(), offset: z.int().min(0) });
export type UploadPlace = z.output<typeof place>;

/** Where unfinished uploads have got to, for the next run. A file that cannot be used costs only a fresh start. */
export class SavedUploads {
  readonly #folder: string;

  constructor(folder: string) {
    this.#folder = folder;
  }

  async read(repository: Repository, blob: Descriptor): Promise<UploadPlace | undefined> {
    const text = await readFile(this.#fileOf(repository, blob), 'utf8').catch(() => '');
    return place.safeParse(parseObject(text)).data;
  }

  /** Only its owner may read it, since an upload's URL can be all that is needed to add to it. */
  async write(repository: Repository, blob: Descriptor, now: UploadPlace): Promise<void> {
    await mkdir(this.#folder, { recursive: true })
      .then(() => writeFile(this.#fileOf(repository, blob), JSON.stringify(now), { mode: 0o600 }))
      .catch(() => {});
  }

  async remove(repository: Repository, blob: Descriptor): Promise<void> {
    await rm(this.#fileOf(repository, blob)).catch(() => {});
  }

  #fileOf({ origin, path }: Repository, { digest }: Descriptor): string {
    return join(this.#folder, `${hash('sha256', `${origin}/${path}@${digest}`)}.json`);
  }
}
