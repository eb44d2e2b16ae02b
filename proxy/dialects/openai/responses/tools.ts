import * as z from 'zod';
import { isObject } from '../../../../core/util/json.ts';
import { tagged } from '../../common/fields.ts';
import { isSwitchedOff } from '../../common/tools.ts';
import { listOf } from '../../schema.ts';
import { customTool, type Declared, functionTool, namespaceTools, searchTool } from '../tools.ts';

const tool = tagged<Declared | Declared[]>('type', {
  function: functionTool,
  custom: customTool,
  namespace: namespaceTools,
  tool_search: searchTool,
});

/** Search that is switched off stands for no tool. */
export const toolList = listOf(
  z.preprocess(
    (value) => (isObject(value) && isSwitchedOff(value) ? { type: 'namespace', name: '', tools: [] } : value),
    tool,
  ),
).transform((tools) => tools.flat());
