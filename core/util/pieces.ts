/** Keeping a piece costs up to some 100 bytes besides its own, so this many small ones in a row are made one. */
const RUN = 128;
const SMALL = 16 * 1024;

/**
 * Text or bytes that arrive bit by bit, in about as much memory as their length. In an array, or joined by `+=`, single
 * tokens take ten times that and single bytes a hundred, which no limit on length would notice.
 */
class Pieces<T extends string | Buffer> {
  readonly #join: (pieces: T[]) => T;
  #pieces: T[] = [];
  length = 0;
  #run = 0;

  constructor(join: (pieces: T[]) => T) {
    this.#join = join;
  }

  add(piece: T): void {
    if (piece.length === 0) return;
    this.#pieces.push(piece);
    this.length += piece.length;
    this.#run = piece.length < SMALL ? this.#run + 1 : 0;
    if (this.#run < RUN) return;
    this.#pieces.push(this.#join(this.#pieces.splice(-RUN)));
    this.#run = 0;
  }

  /** All that was added, in one piece. Nothing is left afterwards. */
  take(): T {
    const pieces = this.#pieces;
    this.#pieces = [];
    this.length = 0;
    this.#run = 0;
    return pieces.length === 1 && pieces[0] ? pieces[0] : this.#join(pieces);
  }
}

export class TextPieces extends Pieces<string> {
  constructor() {
    super(joinText);
  }
}

export class BytePieces extends Pieces<Buffer> {
  constructor() {
    super(Buffer.concat);
  }
}

function joinText(pieces: string[]): string {
  return pieces.join('');
}
