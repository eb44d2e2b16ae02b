import * as z from 'zod';

/** The source of a pattern for a SHA-256 digest's digits. */
export const HEX_DIGEST = '[0-9a-f]{64}';

/** A digest as modelpin keeps it: with no `sha256:`. */
export const hexDigest = z.string().regex(new RegExp(`^${HEX_DIGEST}$`));
