#!/bin/bash
# On each lab node: a Spark standalone worker with one core. Node 0 also has the master, and submits
# the arguments to it. Needs SPARK_HOME, and a scratch folder in SCRATCH.
export SPARK_LOCAL_IP=$(hostname -i) SPARK_LOCAL_DIRS=$SCRATCH
export SPARK_DAEMON_JAVA_OPTS="-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
master=spark://$MASTER_ADDR:7077
daemon() { "$SPARK_HOME/bin/spark-class" "org.apache.spark.deploy.$1" "${@:2}" >/dev/null 2>&1 & }

[ "$RANK" = 0 ] && daemon master.Master --host "$MASTER_ADDR"
until (: >"/dev/tcp/$MASTER_ADDR/7077") 2>/dev/null; do sleep 0.2; done
daemon worker.Worker --cores 1 --memory 2g --work-dir "$SCRATCH/$RANK" "$master"
if [ "$RANK" = 0 ]; then
  "$SPARK_HOME/bin/spark-submit" --master "$master" --total-executor-cores "$WORLD_SIZE" \
    --conf spark.scheduler.minRegisteredResourcesRatio=1 \
    --conf spark.scheduler.maxRegisteredResourcesWaitingTime=120s "$@"
  status=$?
  touch "$SCRATCH/done"
fi
until [ -e "$SCRATCH/done" ]; do sleep 0.2; done
kill $(jobs -p)
exit "${status:-0}"
