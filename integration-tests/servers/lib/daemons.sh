# shellcheck shell=bash
# Starts, awaits and kills background processes. A component's files are DIR/COMPONENT.{pid,log,ready}.

readonly START_TIMEOUT_SECONDS=180

# Prints what tells a live process from a later one with the same pid. Fails if it has ended.
process_identity() {
  local stat fields
  { read -r stat <"/proc/$1/stat"; } 2>/dev/null || return 1
  read -ra fields <<<"${stat##*) }"
  local state=${fields[0]} threads=${fields[17]} start_ticks=${fields[19]}
  # A zombie keeps its ports and file locks until its last thread is gone.
  [[ $state != Z || $threads -gt 1 ]] || return 1
  echo "$start_ticks@$(</proc/sys/kernel/random/boot_id)"
}

is_running() {
  local pid identity
  [[ -s $DIR/$1.pid ]] || return 1
  read -r pid identity <"$DIR/$1.pid"
  [[ -n $identity && $(process_identity "$pid") == "$identity" ]]
}

is_ready() {
  local component
  for component in "$@"; do
    is_running "$component" && [[ -e $DIR/$component.ready ]] || return 1
  done
}

is_listening() {
  grep -qsE "^ *[0-9]+: [0-9A-F]+:$(printf %04X "$(port "$1")") [0-9A-F:]+ 0A " /proc/net/tcp /proc/net/tcp6
}

# launch_daemon COMPONENT COMMAND...: does nothing if it runs already. Its main port has the component's name.
launch_daemon() {
  local component=$1
  if is_running "$component"; then return; fi
  if is_listening "$component"; then
    die "port $(port "$component") for $component is taken;" \
      "set another LOGCHUTE_SERVICES_INSTANCE, or for the demo LOGCHUTE_DEMO_INSTANCE"
  fi
  note "starting $component"
  rm -f "$DIR/$component.ready"
  (
    cd "$DIR" || exit
    close_inherited_descriptors
    exec setsid "${@:2}"
  ) </dev/null >>"$DIR/$component.log" 2>&1 &
  echo "$! $(process_identity $!)" >"$DIR/$component.pid"
  disown
}

# Otherwise a daemon would hold our lock, and any pipe or lock of the caller, for life.
close_inherited_descriptors() {
  local path descriptor
  for path in "/proc/$BASHPID/fd"/*; do
    descriptor=${path##*/}
    if ((descriptor > 2)); then exec {descriptor}>&-; fi
  done
}

# await_daemon COMPONENT CHECK...: repeats CHECK until it succeeds.
await_daemon() {
  local component=$1 deadline=$((SECONDS + START_TIMEOUT_SECONDS))
  until "${@:2}" >/dev/null 2>&1; do
    is_running "$component" || die_with_log "$component" "exited"
    ((SECONDS < deadline)) || die_with_log "$component" "did not answer in $START_TIMEOUT_SECONDS s"
    sleep 0.25
  done
}

mark_ready() {
  local component
  for component in "$@"; do touch "$DIR/$component.ready"; done
}

kill_daemon() {
  local pid
  if is_running "$1"; then
    read -r pid _ <"$DIR/$1.pid"
    kill -9 "$pid" 2>/dev/null || true
    while is_running "$1"; do sleep 0.05; done
  fi
  rm -f "$DIR/$1.pid" "$DIR/$1.ready"
}

# run_logged NAME COMMAND...: a set-up step whose output matters only if it fails.
run_logged() {
  "${@:2}" </dev/null >>"$DIR/$1.log" 2>&1 || die_with_log "$1" "failed"
}

die_with_log() {
  tail -n 30 "$DIR/$1.log" | cut -c 1-300 >&2
  die "$1 $2; its log is $DIR/$1.log"
}

local_curl() {
  curl --silent --fail --noproxy '*' --max-time 10 "$@"
}
