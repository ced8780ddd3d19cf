#!/bin/bash
# A Spark standalone master on lab node 0, and a worker with one core on each of the others.
export SPARK_LOCAL_IP=$(hostname -i) SPARK_LOCAL_DIRS=$SCRATCH
export SPARK_DAEMON_JAVA_OPTS="-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
daemon() { exec "$SPARK_HOME/bin/spark-class" "org.apache.spark.deploy.$1" "${@:2}" &>/dev/null; }

[ "$NODE_RANK" = 0 ] && daemon master.Master --host "$MASTER_ADDR"
until (: >"/dev/tcp/$MASTER_ADDR/7077") 2>/dev/null; do sleep 0.2; done
daemon worker.Worker --cores 1 --memory 2g --work-dir "$SCRATCH/$NODE_RANK" "spark://$MASTER_ADDR:7077"
