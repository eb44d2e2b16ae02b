import * as z from 'zod';

const url = z.string().refine((text) => /^https?:/.test(text) && URL.canParse(text), 'must be an http or https URL');

export const address = z.discriminatedUnion('kind', [
  /** One server. */
  z.object({ kind: z.literal('host'), url }),
  /** A ClusterIP: each connection may reach another replica. In a mesh that is not in `plainTcpIn`, each request may. */
  z.object({ kind: z.literal('balanced'), url, plainTcpIn: z.array(z.string()).optional() }),
  /** Each DNS record of the URL's host is a server. With `srv`, that record gives their ports. */
  z.object({ kind: z.literal('headless'), url, srv: z.string().optional() }),
  z.object({ kind: z.literal('socket'), path: z.string().min(1) }),
]);
