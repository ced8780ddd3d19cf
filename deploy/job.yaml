# A PyTorch job on two pods, with mlprobe brought in by an init container. The training image is
# unchanged, and the pods meet the "restricted" Pod Security Standard.
#
# Change the two images, the command after `--`, and the claim, which all pods must be able to write.
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  selector:
    job-name: train
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        - name: mlprobe
          image: mlprobe
          imagePullPolicy: IfNotPresent
          command: [cp, -RP, --preserve=timestamps, /mlprobe/bin, /mlprobe/lib, /shared]
          volumeMounts:
            - {name: mlprobe, mountPath: /shared}
          securityContext: &restricted
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
      containers:
        - name: train
          image: your-training-image
          imagePullPolicy: IfNotPresent
          command:
            - /mlprobe/bin/mlprobe
            - run
            - --output=/reports/$(RUN_ID)
            - --
            - torchrun
            - --nnodes=2
            - --node-rank=$(JOB_COMPLETION_INDEX)
            - --master-addr=train-0.train
            - train.py
          env:
            - name: RUN_ID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['batch.kubernetes.io/controller-uid']
          resources:
            limits:
              cpu: "1"
          volumeMounts:
            - {name: mlprobe, mountPath: /mlprobe, readOnly: true}
            - {name: reports, mountPath: /reports}
            - {name: scratch, mountPath: /tmp}
          securityContext: *restricted
      volumes:
        - name: mlprobe
          emptyDir: {}
        - name: scratch
          emptyDir: {}
        - name: reports
          persistentVolumeClaim:
            claimName: reports
