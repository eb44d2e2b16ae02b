// Loaded into the subject with --import, so that what it holds is counted by something other than its own code.
import { writeSync } from 'node:fs';

// A test cannot make a cgroup, so this stands in for the limit that Node would read from a container's.
process.constrainedMemory = () => Number(process.env.CHAOS_MEMORY_LIMIT);

process.on('SIGUSR2', () => {
  writeSync(2, `resources ${JSON.stringify(process.getActiveResourcesInfo())}\n`);
});
