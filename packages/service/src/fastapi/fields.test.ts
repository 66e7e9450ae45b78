import { expect, test } from "vitest";
import { field, readBody } from "./fields.ts";
import type { HttpError } from "./http-error.ts";

const { text, integer, number, flag, textTable, optional } = field;
const SHAPE = {
  a: text,
  n: integer,
  b: optional(flag),
  e: optional(textTable),
  t: optional(number),
};

function faultsOf(json: string): string[] {
  try {
    readBody(json, SHAPE);
    return [];
  } catch (error) {
    const { detail } = error as HttpError;
    return Array.isArray(detail) ? detail.map(({ type, loc }) => `${type} ${loc.join(".")}`) : [];
  }
}

test.each([
  ["", ["missing body"]],
  ["{", ["json_invalid body.1"]],
  ["[]", ["model_attributes_type body"]],
  ["{}", ["missing body.a", "missing body.n"]],
  ['{"a":1,"n":"x"}', ["string_type body.a", "int_parsing body.n"]],
  ['{"a":null,"n":1.5}', ["string_type body.a", "int_from_float body.n"]],
  ['{"a":"","n":null,"b":2}', ["int_type body.n", "bool_parsing body.b"]],
  ['{"a":"","n":1,"e":[],"t":"x"}', ["dict_type body.e", "float_parsing body.t"]],
  ['{"a":"","n":1,"e":{"k":1},"t":[]}', ["string_type body.e.k", "float_type body.t"]],
])("%j is refused as pydantic refuses it", (json, faults) => {
  expect(faultsOf(json)).toEqual(faults);
});

test("values convert as in pydantic, and unknown fields are ignored", () => {
  const json = '{"a":"","n":" 3 ","b":"yes","e":null,"t":"1.5","other":1}';
  expect(readBody(json, SHAPE)).toEqual({ a: "", n: 3, b: true, t: 1.5 });
});
