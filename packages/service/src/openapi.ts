import swagger from "@fastify/swagger";
import type { FastifyInstance } from "fastify";
import { jsonSchemaTransform } from "fastify-type-provider-zod";

/**
 * Describes every route that is added from now on. `x-roles` says whose keys open it. None may be
 * hidden, since the document is how tests find a route that was left open.
 */
export async function describeRoutes(app: FastifyInstance, title: string): Promise<void> {
  await app.register(swagger, {
    openapi: {
      info: { title, version: "1" },
      components: { securitySchemes: { key: { type: "apiKey", in: "header", name: "X-API-Key" } } },
      security: [{ key: [] }],
    },
    transform(input) {
      const { schema, url } = jsonSchemaTransform({
        ...input,
        schema: { ...input.schema, hide: false },
      });
      const { roles = [], hasOwnKeyPolicy } = input.route.config ?? {};
      // SETA's routes read their own bodies.
      const isLoose = hasOwnKeyPolicy && input.route.method === "POST";
      const body = isLoose ? { body: { type: "object", additionalProperties: true } } : {};
      return { url, schema: { ...body, ...schema, "x-roles": ["operator", ...roles] } };
    },
  });
}
