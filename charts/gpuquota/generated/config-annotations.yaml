# Written by `make chart`. Do not edit.
inference.llmkube.dev/config-schema: 12d65312f344f7f6
