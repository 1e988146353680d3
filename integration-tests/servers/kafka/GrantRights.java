import static org.apache.kafka.common.acl.AclOperation.DESCRIBE;
import static org.apache.kafka.common.acl.AclOperation.READ;
import static org.apache.kafka.common.acl.AclOperation.WRITE;
import static org.apache.kafka.common.resource.PatternType.LITERAL;
import static org.apache.kafka.common.resource.PatternType.PREFIXED;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.common.acl.AccessControlEntry;
import org.apache.kafka.common.acl.AclBinding;
import org.apache.kafka.common.acl.AclOperation;
import org.apache.kafka.common.acl.AclPermissionType;
import org.apache.kafka.common.resource.ResourcePattern;
import org.apache.kafka.common.resource.ResourceType;

/** Usage: BROKERS EXACTLY_ONCE_USER AT_LEAST_ONCE_USER. Grants what docs/kafka.md asks for. */
public class GrantRights {
  private static final String ID_PREFIX = "logchute-";

  public static void main(String[] args) throws ExecutionException, InterruptedException {
    var topics = new ResourcePattern(ResourceType.TOPIC, "*", LITERAL);
    var ids = new ResourcePattern(ResourceType.TRANSACTIONAL_ID, ID_PREFIX, PREFIXED);
    var groups = new ResourcePattern(ResourceType.GROUP, ID_PREFIX, PREFIXED);
    List<AclBinding> rights = new ArrayList<>();
    allow(rights, args[1], topics, WRITE, DESCRIBE, READ);
    allow(rights, args[1], ids, WRITE, DESCRIBE);
    allow(rights, args[1], groups, READ);
    allow(rights, args[2], topics, WRITE, DESCRIBE);
    try (Admin admin = Admin.create(Map.of("bootstrap.servers", args[0]))) {
      admin.createAcls(rights).all().get();
    }
  }

  private static void allow(
      List<AclBinding> rights, String user, ResourcePattern resource, AclOperation... operations) {
    for (AclOperation operation : operations) {
      var entry = new AccessControlEntry("User:" + user, "*", operation, AclPermissionType.ALLOW);
      rights.add(new AclBinding(resource, entry));
    }
  }
}
