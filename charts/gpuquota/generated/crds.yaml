# Written by `make chart`. Do not edit.
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata:
    name: gpuquotas.inference.llmkube.dev
    labels:
      app.kubernetes.io/name: gpuquota
  spec:
    group: inference.llmkube.dev
    names:
      kind: GPUQuota
      listKind: GPUQuotaList
      plural: gpuquotas
      singular: gpuquota
      shortNames:
      - gq
    scope: Namespaced
    versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                gpuCount:
                  type: integer
                  minimum: 0
                  maximum: 2147483647
                  format: int32
                  description: The most GPUs that covered pods may hold. 0 allows none.
                namespaceRef:
                  type: string
                  description: The one namespace covered. Set this or selector.
                selector:
                  type: object
                  properties:
                    matchLabels:
                      type: object
                      additionalProperties:
                        type: string
                      description: Labels that must all have these values.
                    matchExpressions:
                      type: array
                      items:
                        type: object
                        properties:
                          key:
                            type: string
                            pattern: ^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                            description: The label to test.
                          operator:
                            type: string
                            enum:
                            - DoesNotExist
                            - Exists
                            - In
                            - NotIn
                            description: How to test it.
                          values:
                            type: array
                            items:
                              type: string
                            description: Values for In and NotIn; empty for the other operators.
                        required:
                        - key
                        - operator
                        x-kubernetes-validations:
                        - rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                          message: values must be non-empty for In and NotIn, and empty for Exists and DoesNotExist
                      maxItems: 256
                      description: Tests that must all pass.
                  description: Covers pods in any namespace, by label. Set this or namespaceRef.
                selectorTarget:
                  type: string
                  enum:
                  - Namespaces
                  - Pods
                  description: Whose labels the selector reads. Default Pods; tenants can write those themselves.
                vramBytes:
                  type: integer
                  minimum: 0
                  format: int64
                  description: The most GPU memory in total, in bytes. 0 or absent is no cap.
                minPriority:
                  type: string
                  enum:
                  - batch
                  - critical
                  - high
                  - low
                  - normal
                  description: GPU pods below this priority are refused even when there is room.
                costBudgetRef:
                  type: string
                  description: The name of a CostBudget in this quota's namespace.
                enforcement:
                  type: string
                  enum:
                  - Audit
                  - Queue
                  - Reject
                  description: 'What happens to a pod that does not fit: it waits (default), is refused, or is only reported.'
                counting:
                  type: string
                  enum:
                  - Devices
                  - Fractions
                  description: Whether a slice or share counts as one GPU (default) or as its exact share of the card.
                models:
                  type: array
                  items:
                    type: object
                    properties:
                      model:
                        type: string
                        pattern: '[A-Za-z0-9]'
                        maxLength: 128
                        description: 'Whole words of the product name, in any case: A10 is not A100.'
                      gpuCount:
                        type: integer
                        minimum: 0
                        maximum: 2147483647
                        format: int32
                        description: The most GPUs of this model.
                    required:
                    - model
                    - gpuCount
                  maxItems: 64
                  description: Further caps on single models.
                backfillSeconds:
                  type: integer
                  minimum: 0
                  maximum: 2147483647
                  format: int32
                  description: How long later pods may overtake one that waits for room. Default 300.
              required:
              - gpuCount
              description: Which pods are covered, and their limits.
              x-kubernetes-validations:
              - rule: has(self.selector) != has(self.namespaceRef)
                message: exactly one of selector or namespaceRef must be set
            status:
              type: object
              properties:
                usedGPUCount:
                  type: integer
                  minimum: 0
                  maximum: 2147483647
                  format: int32
                  description: GPUs held or reserved now, rounded up.
                usedVRAMBytes:
                  type: integer
                  minimum: 0
                  format: int64
                  description: GPU memory held or reserved now, in bytes.
                admissionDenials:
                  type: integer
                  minimum: 0
                  format: int64
                  description: Refused creations, plus pods that had to wait for this quota.
                lastDenial:
                  type: string
                  format: date-time
                  description: When the latest denial happened.
                waitingPods:
                  type: integer
                  minimum: 0
                  maximum: 2147483647
                  format: int32
                  description: Covered pods that wait behind the gate.
                used:
                  type: object
                  additionalProperties:
                    type: string
                  description: Use of each limit, as a quantity, by the limit's name.
                unhealthyGPUCount:
                  type: integer
                  minimum: 0
                  maximum: 2147483647
                  format: int32
                  description: Held GPUs that are reported unhealthy.
                observedGeneration:
                  type: integer
                  minimum: 0
                  format: int64
                  description: The generation that this status describes.
                conditions:
                  type: array
                  items:
                    type: object
                    properties:
                      type:
                        type: string
                        description: What the condition is about.
                      status:
                        type: string
                        description: True, False or Unknown.
                      reason:
                        type: string
                        description: The cause, in one word.
                      message:
                        type: string
                        description: The cause, for people.
                      lastTransitionTime:
                        type: string
                        format: date-time
                        description: When the status last changed.
                      observedGeneration:
                        type: integer
                        description: The generation that this was judged from.
                    required:
                    - type
                    - status
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys:
                  - type
                  description: Whether the quota binds, and what needs attention.
              description: What the covered pods use now.
            apiVersion:
              type: string
            kind:
              type: string
            metadata:
              type: object
          required:
          - spec
          description: Caps the GPUs that a set of pods may hold. Pods that do not fit wait, and start when there is room.
      subresources:
        status: {}
      additionalPrinterColumns:
      - name: GPU Count
        type: integer
        jsonPath: .spec.gpuCount
      - name: Used GPUs
        type: integer
        jsonPath: .status.usedGPUCount
      - name: Used VRAM
        type: string
        jsonPath: .status.used.vramBytes
      - name: Waiting
        type: integer
        jsonPath: .status.waitingPods
      - name: Ready
        type: string
        jsonPath: .status.conditions[?(@.type=="Ready")].status
      - name: Covers
        type: string
        jsonPath: .spec.namespaceRef
        priority: 1
      - name: Enforcement
        type: string
        jsonPath: .spec.enforcement
        priority: 1
      - name: Denials
        type: integer
        jsonPath: .status.admissionDenials
        priority: 1
      - name: Age
        type: date
        jsonPath: .metadata.creationTimestamp
