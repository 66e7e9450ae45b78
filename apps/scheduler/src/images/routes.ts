import { ImageAdvice, ImageClaim, ImageReport, ImageReportReply } from "@slotpool/protocol";
import type { Server } from "@slotpool/service";
import type { Core } from "../core.ts";
import { claimImage, reportImages } from "./scripts.ts";

/** A report may hold many failed builds' logs, in which JSON spends six bytes on an escape. */
const MAX_REPORT_BYTES = 16 * 1024 * 1024;

export function imageRoutes(app: Server, { database }: Core): void {
  app.post(
    "/v1/images/claims",
    {
      config: { roles: ["node"] },
      schema: {
        summary: "Ask for a node's next step towards an image",
        body: ImageClaim,
        response: { 200: ImageAdvice },
      },
    },
    ({ body }) => claimImage(database, body),
  );

  app.post(
    "/v1/images/reports",
    {
      config: { roles: ["node"] },
      bodyLimit: MAX_REPORT_BYTES,
      schema: {
        summary: "Report a node's work on images, and its copies",
        body: ImageReport,
        response: { 200: ImageReportReply },
      },
    },
    ({ body }) => reportImages(database, body),
  );
}
