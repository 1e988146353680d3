# shellcheck shell=bash
# One Kafka broker in KRaft mode, with a plain, a SASL and a SASL-over-TLS listener.

readonly KAFKA_TEST_USER=logchute KAFKA_TEST_WRITER=writer KAFKA_TEST_PASSWORD=logchute-test-password

kafka_variables() {
  echo "KAFKA_BROKERS=127.0.0.1:$(port kafka)"
}

kafka_secure_variables() {
  echo "KAFKA_SASL_BROKERS=127.0.0.1:$(port kafka-sasl)"
  echo "KAFKA_SASL_SSL_BROKERS=127.0.0.1:$(port kafka-sasl-ssl)"
  echo "KAFKA_CA=$STATE/kafka/ca.pem"
  echo "KAFKA_USER=$KAFKA_TEST_USER"
  echo "KAFKA_WRITER=$KAFKA_TEST_WRITER"
  echo "KAFKA_PASSWORD=$KAFKA_TEST_PASSWORD"
}

kafka_up() {
  if is_ready kafka; then return; fi
  require_command kcat
  initialize_once kafka_initialize
  kafka_start
}

kafka_initialize() {
  local classpath
  classpath=$(classpath_of kafka)
  render kafka/server.properties >"$DIR/server.properties"
  render kafka/jaas.conf "user=$KAFKA_TEST_USER" "password=$KAFKA_TEST_PASSWORD" >"$DIR/jaas.conf"
  kafka_make_certificates
  run_logged format "${QUICK_JAVA[@]}" -cp "$classpath" kafka.tools.StorageTool format \
    --config "$DIR/server.properties" --cluster-id bG9nY2h1dGUtdGVzdGluZw \
    --add-scram "SCRAM-SHA-256=[name=$KAFKA_TEST_WRITER,password=$KAFKA_TEST_PASSWORD]" \
    --add-scram "SCRAM-SHA-512=[name=$KAFKA_TEST_USER,password=$KAFKA_TEST_PASSWORD]"
}

kafka_make_certificates() {
  local new_certificate=(openssl req -x509 -days 365 -noenc -newkey ec -pkeyopt ec_paramgen_curve:P-256)
  run_logged openssl "${new_certificate[@]}" -subj '/CN=logchute test CA' -keyout "$DIR/ca.key" -out "$DIR/ca.pem"
  run_logged openssl "${new_certificate[@]}" -subj /CN=localhost -keyout "$DIR/broker.key" -out "$DIR/broker.pem" \
    -CA "$DIR/ca.pem" -CAkey "$DIR/ca.key" \
    -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost,IP:127.0.0.1
  cat "$DIR/broker.key" "$DIR/broker.pem" >"$DIR/keystore.pem"
}

kafka_start() {
  local classpath
  classpath=$(classpath_of kafka)
  launch_daemon kafka "${JAVA[@]}" -Xms256m -Xmx1g -Djava.io.tmpdir="$DIR" -cp "$classpath" \
    -Djava.security.auth.login.config="$DIR/jaas.conf" -Dorg.slf4j.simpleLogger.showDateTime=true \
    kafka.Kafka "$DIR/server.properties"
  await_daemon kafka kafka_answers
  run_logged rights "${QUICK_JAVA[@]}" -cp "$classpath" GrantRights "127.0.0.1:$(port kafka)" \
    "$KAFKA_TEST_USER" "$KAFKA_TEST_WRITER"
  mark_ready kafka
}

kafka_answers() {
  local metadata
  is_listening kafka && is_listening kafka-sasl && is_listening kafka-sasl-ssl &&
    metadata=$(kcat -b "127.0.0.1:$(port kafka)" -L -J -m 2) &&
    jq --exit-status '(.brokers | length == 1) and all(.topics[].partitions[]; .leader == 1)' <<<"$metadata"
}

# kafka_create_topic NAME PARTITIONS [KEY=VALUE...]
kafka_create_topic() {
  local classpath
  require_service kafka
  classpath=$(classpath_of kafka)
  exec "${QUICK_JAVA[@]}" -Xmx128m -cp "$classpath" -Dorg.slf4j.simpleLogger.defaultLogLevel=off \
    CreateTopic "127.0.0.1:$(port kafka)" "$@"
}
