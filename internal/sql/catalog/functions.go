package catalog

import "github.com/larder-go/larder/internal/sql/sqltext"

// Purity is what is known about a built-in function.
type Purity uint8

// The purities.
const (
	NotBuiltIn Purity = iota
	Volatile          // it writes no table, but its result depends on more than its arguments and the session
	Unseen            // and on tables that its arguments name
	Pure
)

// Builtin classifies a call of one of the database's own functions.
func (c *Catalog) Builtin(call sqltext.Call) Purity {
	name := call.Name.Name
	if call.Procedure || call.Schema != "" && call.Schema != "pg_catalog" {
		return NotBuiltIn
	}
	immutable, known := c.builtins[name]
	switch {
	case call.Args < argumentsForPurity[c.Engine][name]:
		return Volatile
	case known && readsByName[name]:
		return Unseen
	case immutable, pureEverywhere[name], pure[c.Engine][name]:
		return Pure
	case known, c.Engine == sqltext.MySQL && mysqlVolatile[name], c.Engine == sqltext.SQLite:
		return Volatile // SQLite has no stored functions
	}
	return NotBuiltIn
}

// argumentsForPurity lists the functions that use the present time when given fewer arguments.
var argumentsForPurity = map[sqltext.Engine]map[string]int{
	sqltext.MySQL:    {"unix_timestamp": 1},
	sqltext.Postgres: {"age": 2},
	sqltext.SQLite:   {"date": 1, "time": 1, "datetime": 1, "julianday": 1, "unixepoch": 1, "strftime": 2},
}

var pureEverywhere = sqltext.WordSet(`abs acos asin atan atan2 avg cast ceil ceiling char_length character_length coalesce concat
	concat_ws cos count cume_dist date degrees dense_rank exp extract first_value floor format greatest grouping json_array
	json_arrayagg json_object json_objectagg json_query json_value lag last_value lead least length ln log log10 log2 lower
	ltrim max min nth_value ntile nullif octet_length percent_rank pi position pow power radians rank replace round row_number
	rtrim sign sin sqrt substr substring sum tan time timestamp trim upper`)

var pure = map[sqltext.Engine]map[string]bool{
	sqltext.MySQL: sqltext.WordSet(`adddate addtime against any_value ascii bin bin_to_uuid bit_and bit_count bit_length bit_or bit_xor charset chr
		collation conv convert convert_tz cot crc32 date_add date_format date_sub datediff day dayname dayofmonth dayofweek
		dayofyear elt export_set field find_in_set from_base64 from_days from_unixtime get_format group_concat hex hour ifnull
		inet6_aton inet6_ntoa inet_aton inet_ntoa insert instr isnull json_array_append json_array_insert json_contains
		json_contains_path json_depth json_exists json_extract json_insert json_keys json_length json_merge_patch
		json_merge_preserve json_overlaps json_quote json_remove json_replace json_search json_set json_type json_unquote
		json_valid last_day lcase left locate lpad make_set makedate maketime match md5 median microsecond mid minute month monthname
		nvl oct ord percentile_cont percentile_disc period_add period_diff point quarter quote regexp_instr regexp_like
		regexp_replace regexp_substr repeat reverse right rpad sec_to_time second sha sha1 sha2 soundex space st_astext
		st_contains st_distance st_distance_sphere st_geomfromtext st_within st_x st_y std stddev stddev_pop stddev_samp
		str_to_date strcmp subdate substring_index subtime time_format time_to_sec timediff timestampadd timestampdiff
		to_base64 to_days to_seconds truncate ucase unhex unix_timestamp uuid_to_bin var_pop var_samp variance week weekday
		weekofyear year yearweek`),
	// The immutable ones come from the server. These are syntax, or depend only on settings and definitions.
	sqltext.Postgres: sqltext.WordSet(`age array_to_json array_to_string date_bin date_part date_trunc enum_range generate_series json_agg
		json_build_array json_build_object json_object_agg jsonb_agg jsonb_build_array jsonb_build_object jsonb_object_agg
		make_timestamptz overlay phraseto_tsquery plainto_tsquery quote_literal row_to_json timezone to_char to_date to_json
		to_jsonb to_number to_timestamp to_tsquery to_tsvector ts_headline websearch_to_tsquery`),
	sqltext.SQLite: sqltext.WordSet(`datetime glob group_concat hex ifnull iif instr json json_array_length json_each json_extract
		json_group_array json_group_object json_insert json_patch json_quote json_remove json_replace json_set json_tree
		json_type json_valid julianday likely printf quote strftime string_agg timediff total trunc typeof unhex unicode
		unixepoch unlikely zeroblob`),
}

var mysqlVolatile = sqltext.WordSet(`aes_decrypt aes_encrypt columns connection_id curdate current_date current_role current_time
	current_timestamp current_user curtime database found_rows get_lock is_free_lock is_used_lock json_table last_insert_id
	lastval localtime localtimestamp nextval now rand random_bytes release_lock row_count schema session_user setval
	sleep sysdate system_user user utc_date utc_time utc_timestamp uuid uuid_short version`)

// harmlessExtensions are volatile C functions of PostgreSQL's usual extensions that write no table.
var harmlessExtensions = sqltext.WordSet(`gen_random_bytes gen_random_uuid gen_salt moddatetime pgp_pub_encrypt pgp_sym_encrypt
	suppress_redundant_updates_trigger tsvector_update_trigger tsvector_update_trigger_column uuid_generate_v1
	uuid_generate_v1mc uuid_generate_v4 uuid_generate_v7`)

// readsByName are the functions of PostgreSQL and its usual extensions that take a query, or a table's name, as a value.
var readsByName = sqltext.WordSet(`connectby crosstab crosstab2 crosstab3 crosstab4 cursor_to_xml database_to_xml
	database_to_xml_and_xmlschema query_to_xml query_to_xml_and_xmlschema schema_to_xml schema_to_xml_and_xmlschema
	table_to_xml table_to_xml_and_xmlschema ts_rewrite ts_stat xpath_table`)
