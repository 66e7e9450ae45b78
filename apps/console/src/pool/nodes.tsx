import type { Holders, PoolStatus } from "@slotpool/protocol";
import { type ReactNode, useState } from "react";
import { call } from "../api.ts";
import { duration, plain } from "../format.ts";
import {
  Action,
  Badge,
  Bar,
  Card,
  Empty,
  Loaded,
  Search,
  Table,
  type Tone,
} from "../parts/basics.tsx";
import { useKept } from "../parts/kept-state.ts";
import { usePage } from "../parts/pages.tsx";
import { usePoll } from "../polling.ts";
import { link } from "../route.ts";

type Node = PoolStatus["nodes"][number];

const HEADINGS = ["Node", "State", "Slots", "#Held", "Machine", ""];

export const isIll = ({ healthy, drained, stopping }: Node): boolean =>
  !healthy && !drained && !stopping;

function stateOf(node: Node): [Tone, string] {
  if (isIll(node)) return ["bad", "unhealthy"];
  if (node.drained) return ["warn", "drained"];
  return node.stopping ? ["warn", "stopping"] : ["good", "healthy"];
}

const labelsOf = ({ capacity }: Node): string[] =>
  Object.entries(capacity.labels ?? {}).map((pair) => pair.join("="));

export function Nodes({ nodes, onChange }: { nodes: Node[]; onChange(): void }): ReactNode {
  const [text, setText] = useKept("search", "");
  const found = nodes
    .filter((node) =>
      [node.nodeId, node.url, ...labelsOf(node)]
        .join()
        .toLowerCase()
        .includes(text.trim().toLowerCase()),
    )
    .sort((a, b) => Number(isIll(b)) - Number(isIll(a)));
  const [shown, pager] = usePage("nodes", found, 25);
  return (
    <Card title="Nodes" tools={<Search label="Find a node" text={text} onChange={setText} />}>
      {nodes.length === 0 ? (
        <Empty>
          No node has joined. On a Docker host, run <code>slotpool node --scheduler URL</code>.
        </Empty>
      ) : found.length === 0 ? (
        <Empty>No node's id, address or label matches.</Empty>
      ) : (
        <Table headings={HEADINGS}>
          {shown.map((node) => (
            <NodeRows key={node.nodeId} node={node} onChange={onChange} />
          ))}
        </Table>
      )}
      {pager}
    </Card>
  );
}

function NodeRows({ node, onChange }: { node: Node; onChange(): void }): ReactNode {
  const { nodeId, capacity, drained, problem } = node;
  const [tone, state] = stateOf(node);
  const [isOpen, setOpen] = useState(false);
  const held = capacity.slots - node.freeSlots;
  const size = `${capacity.cpus} CPUs, ${Math.round(capacity.memoryMiB / 1024)} GiB`;
  const act = (): Promise<void> =>
    call(`nodes/${nodeId}/${drained ? "restore" : "drain"}`, "POST").then(onChange);
  return (
    <>
      <tr>
        <td>
          <button
            type="button"
            className="opens"
            aria-expanded={isOpen}
            onClick={() => setOpen(!isOpen)}
          >
            {nodeId}
          </button>
        </td>
        <td>
          <Badge tone={tone}>{state}</Badge> {plain(problem ?? "")}
        </td>
        <td>
          <Bar parts={[["busy", held]]} total={capacity.slots} />
        </td>
        <td className="number">
          {held} of {capacity.slots}
        </td>
        <td className="muted">
          {plain([size, capacity.architecture, ...labelsOf(node)].join(", "))}
        </td>
        <td className="number">
          <Action label={drained ? "Restore" : "Drain"} act={act} />
        </td>
      </tr>
      {isOpen && (
        <tr>
          <td colSpan={HEADINGS.length} className="inset">
            <p className="muted">
              {plain([`At ${node.url}.`, ...(node.notEnforced ?? [])].join(" "))}
            </p>
            <Slots nodeId={nodeId} />
          </td>
        </tr>
      )}
    </>
  );
}

function Slots({ nodeId }: { nodeId: string }): ReactNode {
  const polled = usePoll<Holders>(`nodes/${nodeId}/holders`);
  const [shown, pager] = usePage(nodeId, polled.data?.holders ?? [], 50);
  return (
    <Loaded from={polled}>
      {() =>
        shown.length === 0 ? (
          <Empty>Every slot is free.</Empty>
        ) : (
          <>
            <Table headings={["Slot", "Held by", "Tenant", "#For"]}>
              {shown.map(({ slot, leaseId, tenant, label, heldMs, rollout }) => (
                <tr key={slot}>
                  <td>{slot}</td>
                  <td>
                    {rollout ? (
                      <a href={link("runs", rollout.runId, rollout.group, rollout.index)}>
                        {rollout.runId}-{rollout.group}-{rollout.index}
                      </a>
                    ) : (
                      plain(label || `lease ${leaseId}`)
                    )}
                  </td>
                  <td>{tenant}</td>
                  <td className="number">{duration(heldMs)}</td>
                </tr>
              ))}
            </Table>
            {pager}
          </>
        )
      }
    </Loaded>
  );
}
