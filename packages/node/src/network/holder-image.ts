// The holders' image: one program that sleeps for ever, written out here so that it needs neither a
// registry nor a compiler.
import { Readable } from "node:stream";
import { pack } from "tar-stream";

export const HOLDER_IMAGE = "slotpool-holder:1";
export const HOLDER_COMMAND = "/hold";

/** By Node's name for the architecture: ELF's number for it, and the machine code. */
const PROGRAMS: Record<string, { machine: number; code: string[] }> = {
  x64: {
    machine: 62,
    code: [
      "b822000000", // mov eax, 34 (pause)
      "0f05", // syscall
      "ebf7", // jmp to the start
    ],
  },
  arm64: {
    machine: 183,
    code: [
      "000080d2", // mov x0, #0
      "010080d2", // mov x1, #0
      "020080d2", // mov x2, #0
      "030080d2", // mov x3, #0
      "280980d2", // mov x8, #73 (ppoll, of nothing and with no time limit)
      "010000d4", // svc #0
      "faffff17", // b to the start
    ],
  },
};
const LOAD_ADDRESS = 0x40_0000n;
const FILE_HEADER_BYTES = 64;
const PROGRAM_HEADER_BYTES = 56;

export const hasHolderProgram = (architecture: string): boolean => architecture in PROGRAMS;

export function holderImageTar(architecture: string): Readable {
  const tar = pack();
  tar.entry({ name: HOLDER_COMMAND.slice(1), mode: 0o555 }, holderProgram(architecture));
  tar.finalize();
  return Readable.from(tar, { objectMode: false });
}

/** A static 64-bit ELF file with one segment, which is the whole file. */
export function holderProgram(architecture: string): Buffer {
  const program = PROGRAMS[architecture];
  if (!program) throw new Error(`There is no holder for ${architecture}.`);
  const codeAt = FILE_HEADER_BYTES + PROGRAM_HEADER_BYTES;
  const file = Buffer.concat([Buffer.alloc(codeAt), Buffer.from(program.code.join(""), "hex")]);
  file.write("\x7fELF\x02\x01\x01", 0, "latin1"); // 64 bits, little-endian, version 1
  file.writeUInt16LE(2, 16); // e_type: an executable
  file.writeUInt16LE(program.machine, 18);
  file.writeUInt32LE(1, 20); // e_version
  file.writeBigUInt64LE(LOAD_ADDRESS + BigInt(codeAt), 24); // e_entry
  file.writeBigUInt64LE(BigInt(FILE_HEADER_BYTES), 32); // e_phoff
  file.writeUInt16LE(FILE_HEADER_BYTES, 52); // e_ehsize
  file.writeUInt16LE(PROGRAM_HEADER_BYTES, 54); // e_phentsize
  file.writeUInt16LE(1, 56); // e_phnum
  const segment = file.subarray(FILE_HEADER_BYTES);
  segment.writeUInt32LE(1, 0); // p_type: load
  segment.writeUInt32LE(5, 4); // p_flags: read and execute
  segment.writeBigUInt64LE(LOAD_ADDRESS, 16); // p_vaddr
  segment.writeBigUInt64LE(BigInt(file.length), 32); // p_filesz
  segment.writeBigUInt64LE(BigInt(file.length), 40); // p_memsz
  segment.writeBigUInt64LE(0x1_0000n, 48); // p_align: the largest page of either architecture
  return file;
}
