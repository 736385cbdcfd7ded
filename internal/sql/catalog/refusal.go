package catalog

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Refusal explains why a session's reads may be stale or uncommitted. The zero value means that they are current.
type Refusal struct {
	Cause  string
	Remedy string

	// NotPrimary is true if the server is not known to be a primary of a supported product,
	// and false if only the session's settings are at fault.
	NotPrimary bool
}

const connectToPrimary = "connect to the primary"

var (
	replicaRefusal     = Refusal{Cause: "the server is a replica, which may lag", Remedy: connectToPrimary, NotPrimary: true}
	uncommittedRefusal = Refusal{Cause: "the session reads uncommitted rows", Remedy: "use READ COMMITTED or a stricter isolation level"}
)

// newProductRefusal is for a server that only implements the protocol of a supported product. Such servers have
// settings, hints and routing rules of their own for stale reads, which no probe can enumerate.
func newProductRefusal(version, product string) Refusal {
	return Refusal{
		Cause:      fmt.Sprintf("the server (version %q) only emulates %s, so its reads may be stale", version, product),
		Remedy:     "open it with sql.Open, and cache its rows in typed caches that you invalidate",
		NotPrimary: true,
	}
}

// postgresVersion matches version() of PostgreSQL's own builds. Other products change the name or extend the number.
var postgresVersion = regexp.MustCompile(`^PostgreSQL [1-9]\d(\.\d+|[a-z]+\d*)[ ,]`)

func findPostgresRefusal(version string, inRecovery bool) Refusal {
	switch {
	case !postgresVersion.MatchString(version):
		return newProductRefusal(version, "PostgreSQL")
	case inRecovery:
		return replicaRefusal
	}
	return Refusal{}
}

// mysqlServer is what a MySQL or MariaDB session reports about its server.
type mysqlServer struct {
	version      string
	selectOrigin []string // server_id, hostname and port, as a SELECT reports them
	appliesLog   bool     // a replication applier thread is running
	status       map[string]string
	variables    map[string]string
}

// distributedVersion matches the versions of distributed databases, whose status counters may come from a real InnoDB.
var distributedVersion = regexp.MustCompile(`(?i)tidb|vitess|oceanbase`)

func (m mysqlServer) findRefusal() Refusal {
	v := m.variables
	readOnlyVariable := m.findReadOnlyVariable()
	syncWait, _ := strconv.Atoi(v["wsrep_sync_wait"]) // absent without Galera
	switch {
	case m.status["Innodb_page_size"] == "", distributedVersion.MatchString(m.version):
		return newProductRefusal(m.version, "MySQL with InnoDB")
	case m.appliesLog:
		return replicaRefusal
	case readOnlyVariable != "":
		return Refusal{
			Cause:  fmt.Sprintf("%s is %s, so the server may be a replica that lags", readOnlyVariable, v[readOnlyVariable]),
			Remedy: connectToPrimary, NotPrimary: true,
		}
	case !slices.Equal(m.selectOrigin, []string{v["server_id"], v["hostname"], v["port"]}):
		return Refusal{Cause: "a proxy sends SELECT statements to a second server, which may lag", Remedy: connectToPrimary, NotPrimary: true}
	case v["transaction_isolation"] == "READ-UNCOMMITTED", v["tx_isolation"] == "READ-UNCOMMITTED":
		return uncommittedRefusal
	case v["wsrep_on"] == "ON" && syncWait&1 == 0:
		return Refusal{Cause: "a Galera node may lag unless wsrep_sync_wait is 1", Remedy: "add wsrep_sync_wait=1 to the DSN"}
	case v["group_replication_single_primary_mode"] == "OFF" && !slices.Contains([]string{"BEFORE", "BEFORE_AND_AFTER"}, v["group_replication_consistency"]):
		return Refusal{
			Cause:  "a member of a multi-primary group may lag unless group_replication_consistency is BEFORE",
			Remedy: "add group_replication_consistency=%27BEFORE%27 to the DSN",
		}
	case v["sql_auto_is_null"] == "ON":
		return Refusal{Cause: "with sql_auto_is_null, a result depends on the session's last insert", Remedy: "set sql_auto_is_null=0"}
	}
	return Refusal{}
}

// findReadOnlyVariable returns the name of a variable that makes the whole server read-only, or "".
// Each kind of replica has its own: read_only, super_read_only, or innodb_read_only on shared storage.
func (m mysqlServer) findReadOnlyVariable() string {
	for _, name := range slices.Sorted(maps.Keys(m.variables)) {
		isSessionSetting := name == "transaction_read_only" || name == "tx_read_only"
		if value := m.variables[name]; strings.HasSuffix(name, "read_only") && !isSessionSetting && value != "OFF" && value != "0" {
			return name
		}
	}
	return ""
}

// hasApplierThread reports whether a MySQL server is applying another's binary log.
// If the connection breaks here, the next query reports that.
func hasApplierThread(r *reader) bool {
	if r.err != nil {
		return false
	}
	if channels, err := r.query(r.ctx, "SHOW REPLICA STATUS"); err == nil {
		const replicaSQLRunning = 11 // column index
		return slices.ContainsFunc(channels, func(row []string) bool { return len(row) > replicaSQLRunning && row[replicaSQLRunning] == "Yes" })
	}
	// That requires REPLICATION CLIENT. Any user may wait for a position in the source's log, and gets NULL unless
	// the server is applying a log of that name. A source usually names its log as its replicas do, or by default.
	rows, err := r.query(r.ctx, `SELECT COALESCE(SOURCE_POS_WAIT('binlog.0', 0, 0.001), SOURCE_POS_WAIT('mysql-bin.0', 0, 0.001),
		SOURCE_POS_WAIT(CONCAT(SUBSTRING_INDEX(@@log_bin_basename, '/', -1), '.0'), 0, 0.001)) LIMIT 1`)
	if err != nil {
		const multipleChannels = "Error 3079"
		return strings.HasPrefix(err.Error(), multipleChannels)
	}
	return rows[0][0] != ""
}
