export const object = (properties, more = {}) => ({ type: 'object', properties, ...more });
export const ref = (name) => ({ $ref: `#/$defs/${name}` });

const Address = object({ street: { type: 'string' } }, { required: ['street'] });
const using = (field, $defs = {}) => object({ field }, { $defs: { Address, ...$defs } });
const Node = object({ street: { type: 'string' }, next: { anyOf: [ref('Node'), { type: 'null' }] } });

/** The ways in which a tool's schema can declare the field `street` through a reference. */
export const REFERRING = {
  'a nested model': using(ref('Address')),
  definitions: object({ field: { $ref: '#/definitions/Address' } }, { definitions: { Address } }),
  siblings: using({ ...ref('Address'), description: 'Home', properties: { floor: { type: 'integer' } } }),
  'an optional': using({ anyOf: [ref('Address'), { type: 'null' }], default: null }),
  'allOf of one': using({ allOf: [ref('Address')], description: 'Home' }),
  'allOf of two': using({ allOf: [ref('Address'), object({ floor: { type: 'integer' } })] }),
  'a tagged union': using({ oneOf: [ref('Address'), object({ kind: { const: 'none' } })] }),
  'a list': using({ type: 'array', items: ref('Address') }),
  'a tuple': using({ type: 'array', prefixItems: [ref('Address')] }),
  'a dictionary': using({ type: 'object', additionalProperties: ref('Address') }),
  'an escaped pointer': using(ref('a~1b~0c%20%C3%A9'), { 'a/b~c é': Address }),
  'a reference to a reference': using(ref('Alias'), { Alias: ref('Address') }),
  'a reference at the top': { ...ref('Address'), $defs: { Address } },
  'a union at the top': { type: 'object', anyOf: [ref('Address')], $defs: { Address } },
  'a recursive model': using(ref('Node'), { Node }),
  'a recursive model at the top': { ...ref('Node'), $defs: { Node } },
};

/** Each of `levels` definitions uses the next `uses` times. */
export function multiplying(levels, uses) {
  const level = (at) =>
    object(Object.fromEntries(Array.from({ length: uses }, (_, n) => [`f${n}`, ref(`L${at + 1}`)])));
  const $defs = Object.fromEntries(Array.from({ length: levels }, (_, at) => [`L${at}`, level(at)]));
  return object({ field: ref('L0') }, { $defs: { ...$defs, [`L${levels}`]: { type: 'string' } } });
}
