-- The health of a PinnedModel or an InferenceBackend. It needs none of the libraries that Argo CD leaves closed.

local status = obj.status or {}
local conditions = {}
for _, condition in ipairs(status.conditions or {}) do
  conditions[condition.type] = condition
end

local function is(name, value)
  return conditions[name] ~= nil and conditions[name].status == value
end

local function health(state, message)
  return { status = state, message = message or status.summary }
end

if status.observedGeneration ~= obj.metadata.generation or conditions.Ready == nil then
  return health("Progressing", "Waiting for the operator to see this generation")
end
if conditions.Ready.reason == "Suspended" then
  return health("Suspended")
end
-- The rest is what kstatus does.
if is("Stalled", "True") then
  return health("Degraded", conditions.Stalled.message)
end
if is("Reconciling", "True") then
  return health("Progressing", conditions.Reconciling.message)
end
if not is("Ready", "True") then
  return health("Progressing")
end
-- It serves while any replica is on its pin. The message names those that are not.
return health("Healthy")
