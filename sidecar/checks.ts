import type { MeshName } from '../core/table/mesh.ts';
import { meshRefusal, partsRequests } from '../core/table/mesh.ts';
import { UpstreamError } from '../core/upstream/error.ts';
import type { Verifier } from '../proxy/pipeline/pinned-connection.ts';
import { verifyUnlessGate } from '../router/gate-client.ts';
import type { RouterChecks } from '../router/router.ts';

/** A sidecar checks a pin itself, unless the server is a gate. `mesh` is the one that its requests go through. */
export function serverChecks(mesh: MeshName | undefined): RouterChecks {
  return {
    verifier: (since) => (mesh ? throughMesh(mesh, verifyUnlessGate(since)) : verifyUnlessGate(since)),
    isLoaded: async ({ server, target }) => (await server.inventory()).loaded.some((row) => target.matches(row)),
  };
}

/** A mesh may send the prompt to another replica than the check. A gate is safe, as it checks within the call. */
function throughMesh(mesh: MeshName, verify: Verifier): Verifier {
  return async (session, target) => {
    const verified = await verify(session, target);
    if (verified?.check.digest && partsRequests(mesh, target.backend))
      throw new UpstreamError('drift', meshRefusal(mesh));
    return verified;
  };
}
