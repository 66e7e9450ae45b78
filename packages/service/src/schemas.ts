import type { FastifyInstance } from "fastify";
import { serializerCompiler, validatorCompiler } from "fastify-type-provider-zod";
import { z } from "zod";

/**
 * Checks requests and replies against their routes' schemas. Each is compiled to a plain function
 * at its first use, so a daemon's start pays for none. Zod's own parser explains what fails.
 */
export function checkSchemas(app: FastifyInstance): void {
  app.setValidatorCompiler<z.ZodType>((route) => {
    let validate: ReturnType<typeof validatorCompiler> | undefined;
    return (data) => {
      validate ??= validatorCompiler({ ...route, schema: z.compile(route.schema) });
      return validate(data);
    };
  });
  app.setSerializerCompiler<z.ZodType>((route) => {
    const explain = serializerCompiler(route);
    if (!(route.schema instanceof z.ZodType)) return explain;
    let compiled: z.ZodType | undefined;
    return (data) => {
      // Only parsing is compiled. It gives what encoding would, since no reply has a codec.
      compiled ??= z.compile(route.schema);
      const parsed = compiled.safeParse(data);
      return parsed.success ? JSON.stringify(parsed.data) : explain(data);
    };
  });
}
