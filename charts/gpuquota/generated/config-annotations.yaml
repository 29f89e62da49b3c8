# Written by `make chart`. Do not edit.
inference.llmkube.dev/config-schema: 6453488e42b6e520
