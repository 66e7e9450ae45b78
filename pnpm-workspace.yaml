packages:
  - apps/*
  - packages/*
ignoredBuiltDependencies: [cpu-features, esbuild, msgpackr-extract, protobufjs, ssh2]
