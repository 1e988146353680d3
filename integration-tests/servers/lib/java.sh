# shellcheck shell=bash
# Fetches jars and holds the JVM options.

readonly JAVA=(java -XX:+UseSerialGC -XX:-UsePerfData -Xms32m -Djava.net.preferIPv4Stack=true)
# Starts sooner but peaks lower, so not for servers on a benchmark's data path.
# shellcheck disable=SC2034
readonly QUICK_JAVA=("${JAVA[@]}" -XX:TieredStopAtLevel=1)

# classpath_of FOLDER: the jars of servers/FOLDER/pom.xml and the classes of the Java files beside it.
classpath_of() {
  local digest folder
  digest=$(cat "$SERVERS/$1/pom.xml" "$SERVERS/$1"/*.java | sha256sum)
  folder=$(cache_once "$1-${digest:0:12}" build_classpath "$SERVERS/$1")
  echo "$folder/classes:$folder/jars/*"
}

build_classpath() {
  local pom=$1/pom.xml sources=("$1"/*.java) folder=$2
  require_command mvn
  # Maven's local repository is not safe for concurrent downloads.
  with_lock "$CACHE/maven.lock" mvn --batch-mode --quiet --file "$pom" \
    org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies \
    -DincludeScope=runtime -DoutputDirectory="$folder/jars" -DmarkersDirectory="$folder/markers"
  if ((${#sources[@]})); then
    # The two lints that are left out are about the jars.
    javac -proc:none -Xlint:all,-path,-classfile -Werror -cp "$folder/jars/*" -d "$folder/classes" "${sources[@]}"
  fi
}
