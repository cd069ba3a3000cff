# A pod that counts its own command. It needs the socket's directory, and no other privilege.
apiVersion: v1
kind: Pod
metadata:
  name: count-myself
spec:
  restartPolicy: Never
  containers:
    - name: job
      # Any image will do that has pmuctl, or a program that uses libpmuclient.
      image: localhost/pmubroker:0.2.0
      command: [pmuctl, stat, -e, "instructions,page-faults", --, pmuctl, --version]
      securityContext:
        runAsUser: 1000
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
      volumeMounts:
        - {name: pmubroker, mountPath: /run/pmubroker, readOnly: true}
  volumes:
    - {name: pmubroker, hostPath: {path: /run/pmubroker, type: Directory}}
