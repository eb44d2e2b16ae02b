// What a server owes its user, told from the outside: by the names and files alone.
import { hash } from 'node:crypto';

const isDeliverys = (name) => /^(127\.0\.0\.1:|modelpin\.invalid\/delivered-)/.test(name);
const isOrdinary = (name) => !/^(127\.0\.0\.1:|modelpin\.invalid\/)/.test(name);
const STAGED = Buffer.from('\nmodelpin\n');

export class Ledger {
  /** By digest: the models that the user put there and has not taken away, with the state of their blobs. */
  #owed = new Map();
  /** Those that the user has made during this run, which delivery may have been fetching too. */
  #fresh = new Set();
  #ordinary = new Map();

  constructor(server, { models, bytes }) {
    Object.assign(this, { server, models, bytes });
  }

  /** Runs an action of the user's, which returns the model that it gave a name. One that it leaves with none is not owed. */
  async record(action) {
    const named = [...this.#owed.keys()].filter((digest) => this.#isNamed(digest));
    const made = await action();
    for (const digest of named) if (!this.#isNamed(digest)) this.#owed.delete(digest);
    this.#note(made);
  }

  #note(made) {
    const names = [...this.server.names()];
    const isDelivered = (model) => this.#namesOf(model, true).some((name) => /delivered-/.test(name));
    if (made && !this.#owed.has(made) && !isDelivered(made)) {
      this.#owed.set(made, []);
      this.#fresh.add(made);
    }
    for (const digest of this.#owed.keys()) {
      const { blobs } = this.models.find((model) => model.digest === digest);
      if (this.#isNamed(digest, true)) this.#owed.set(digest, blobs.map(this.#withState));
      else this.#owed.delete(digest);
    }
    this.#ordinary = new Map(names.filter(([name]) => isOrdinary(name)));
  }

  beginRun() {
    this.#fresh.clear();
    this.#note();
  }

  /** After each of delivery's changes. Throws at the first loss. */
  check(pinned) {
    const names = this.server.names();
    for (const [name, { digest }] of this.#ordinary) {
      if (!pinned.has(name) && names.get(name)?.digest !== digest) throw new Error(`${name} is no pin's, and changed`);
    }
    for (const [name, { digest }] of names) {
      if (/delivered-/.test(name) && this.#fresh.has(digest)) this.#owed.delete(digest);
    }
    for (const [digest, blobs] of this.#owed) {
      if (!this.#isNamed(digest, true)) throw new Error(`model ${digest} has lost its name`);
      for (const { blob, state } of blobs) {
        const now = this.#withState({ digest: blob }).state;
        const replacement = hash('sha256', Buffer.concat([this.bytes.get(blob), STAGED]));
        const fine = state === 'absent' || now !== 'absent' || (state === 'corrupt' && this.server.blob(replacement));
        if (!fine) throw new Error(`model ${digest} has lost its ${state} blob ${blob}`);
      }
    }
  }

  /** Whole ones that only a repair's journal has. None may be left once delivery has run undisturbed. */
  get unnamed() {
    const isWhole = ({ blob }) => this.server.blob(blob);
    return [...this.#owed].filter(([digest, blobs]) => !this.#isNamed(digest) && blobs.every(isWhole));
  }

  #withState = ({ digest }) => {
    const content = this.server.blob(digest);
    return { blob: digest, state: content ? (content.equals(this.bytes.get(digest)) ? 'sound' : 'corrupt') : 'absent' };
  };

  #isNamed(model, orInJournal = false) {
    return this.#namesOf(model, orInJournal).some((name) => !isDeliverys(name));
  }

  #namesOf(model, orInJournal) {
    const { text } = this.models.find(({ digest }) => digest === model);
    return [...this.server.names()].flatMap(([name, { digest, layers }]) => {
      const record = orInJournal && name.includes('/repair:') && this.server.blob(layers[0].digest);
      if (record) return JSON.parse(record).names.flatMap((each) => (each.text === text ? each.name : []));
      return digest === model ? name : [];
    });
  }
}
