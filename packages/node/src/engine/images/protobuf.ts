// As much of protobuf as BuildKit's messages need: varints, and fields with a length.

export function* fieldsOf(message: Buffer): Generator<[number, Buffer | number]> {
  let offset = 0;
  const varint = (): number => {
    let value = 0;
    for (let scale = 1; ; scale *= 128) {
      const byte = message[offset++] ?? 0;
      value += (byte & 127) * scale;
      if (byte < 128) return value;
    }
  };
  while (offset < message.length) {
    const tag = varint();
    const value = varint();
    const hasLength = tag % 8 === 2;
    yield [Math.floor(tag / 8), hasLength ? message.subarray(offset, offset + value) : value];
    if (hasLength) offset += value;
  }
}

/** A message whose fields 1, 2 and so on are these texts. */
export function messageOfTexts(texts: string[]): Buffer {
  return Buffer.concat(
    texts.flatMap((text, index) => {
      const bytes = Buffer.from(text);
      const head = [(index + 1) * 8 + 2];
      let length = bytes.length;
      for (; length > 127; length >>>= 7) head.push((length & 127) | 128);
      return [Buffer.from([...head, length]), bytes];
    }),
  );
}
