# Adds our listener to a Spark driver at the last moment before its JVM starts, if that is safe then.
#
# Bash reads this through BASH_ENV as it starts Spark's own spark-class, so every test here is made
# with the user, mounts and limits that the JVM will have. It must never fail or print.
# mlprobe/agents/launch/spark_setup.py sets MLPROBE_SPARK_LOG, and explains the refusals.

_mlprobe_mark() { # as scratch.mark does
  local stat fields
  read -r stat <"/proc/$1/stat" || return
  fields=(${stat##*) })
  [[ ${fields[0]} != [ZX] ]] && mark="${stat%% *}.${fields[19]}"
}

_mlprobe_has_settings() {
  local pattern='spark\.extraListeners|deploy-?[mM]ode[ =:]+cluster|yarn-cluster'
  local files=("${SPARK_CONF_DIR:-$SPARK_HOME/conf}/spark-defaults.conf") word last= file line
  [[ $java =~ $pattern ]] && return
  [[ ${DEPLOY_MODE:-client} != client ]] && return
  for word in "${CMD[@]}"; do
    [[ $last == --*properties-file ]] && files+=("$word")
    last=$word
  done
  for file in "${files[@]}"; do
    [[ -f $file ]] || continue
    while read -r line || [[ $line ]]; do
      [[ $line != [#!]* && ${line//$'\t'/ } =~ $pattern ]] && return
    done <"$file"
  done
  return 1
}

_mlprobe_allows() {
  local limit
  limit=$(ulimit "$1")
  [[ $limit == unlimited ]] || ((limit >= $2))
}

_mlprobe_event_log() {
  local IFS=$' \t\n' place mark agent available folder
  local java="${CMD[*]} ${JAVA_TOOL_OPTIONS-} ${JDK_JAVA_OPTIONS-} ${_JAVA_OPTIONS-} "
  set -- ${MLPROBE_SPARK_LOG-}
  local prefix=${1-} free_kib=${2-} places=${*:3}
  [[ $java == *" org.apache.spark.deploy.SparkSubmit "* ]] || return

  # Somebody must be there to read the log and remove it, and must know this process by its pid.
  export MLPROBE_SPARK_REFUSAL=agent
  agent=${prefix%-} && agent=${agent##*-}
  _mlprobe_mark "${agent%.*}" && [[ $mark == "$agent" ]] && _mlprobe_mark self || return

  MLPROBE_SPARK_REFUSAL=settings
  _mlprobe_has_settings && return

  # Spark does not start if it cannot load a listener.
  MLPROBE_SPARK_REFUSAL=class
  local classes=${BASH_SOURCE[0]%/*}/classes index class_path=
  classes=${classes#/proc/self/root}
  for index in "${!CMD[@]}"; do
    [[ ${CMD[index]} == org.apache.spark.deploy.SparkSubmit ]] && break
    [[ ${CMD[index]} == -cp ]] && class_path=$((index + 1))
  done
  [[ $class_path && $classes != *:* && -r $classes/MlprobeListener.class ]] || return

  # Its file takes a descriptor, and Spark may start a thread for it.
  MLPROBE_SPARK_REFUSAL=limits
  [[ $(ulimit -f) == unlimited ]] && _mlprobe_allows -Hn 1024 && _mlprobe_allows -u 1024 || return

  MLPROBE_SPARK_REFUSAL=space
  for place in $places; do
    [[ ${TMPDIR-} -ef $place || $java =~ tmpdir=$place/?[[:space:]] ]] && continue
    { read -r _ && read -r _ _ _ available _; } < <(df -Pk "$place") || continue
    folder=$place/$prefix$mark
    if [[ $available =~ ^[0-9]+$ ]] && ((available >= free_kib)) && mkdir -m 700 "$folder"; then
      # First, so that any setting of the job's own wins.
      set -- -Dspark.extraListeners=MlprobeListener "-Dmlprobe.events=$folder"
      CMD[class_path]+=:$classes
      CMD=("${CMD[0]}" "$@" "${CMD[@]:1}")
      unset MLPROBE_SPARK_REFUSAL
      return
    fi
  done
}

# spark-class ends with `exec "${CMD[@]}"`. One that does not is left alone, as is a traced one.
{
  [[ $- == *[xv]* ]] ||
    trap '{ [[ $BASH_COMMAND != "exec "*CMD* ]] || _mlprobe_event_log || :; } &>/dev/null' DEBUG
} 2>/dev/null
