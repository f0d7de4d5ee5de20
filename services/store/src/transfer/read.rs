//! Pages of a copy: each table in the order of its keys, then the ledger, then whatever changed meanwhile.

use std::collections::HashSet;
use std::fmt::Write;

use agenthub_domain::catalog::Entry;
use agenthub_domain::record::InstanceId;
use agenthub_domain::time::Millis;
use agenthub_domain::transfer::arrival::contents_of;
use agenthub_domain::transfer::{Cursor, End, Phase, Start};
use agenthub_protocol::json;
use agenthub_protocol::transfer::{Contents, FORMAT, PAGE_BYTES, PageLabel, PageQuery};
use serde_json::Value as Json;

use super::{CATALOG, Copied, LEDGER, TABLES, count_rows, key_as_json};
use crate::db::{Connection, Row};
use crate::instances::Found;
use crate::tables::{key_in, parse};
use crate::value::{Value, values};
use crate::vault::Vault;
use crate::{Error, Result, Tenant};

const FILL: usize = PAGE_BYTES / 8;
const ROWS_A_QUERY: usize = 500;
/// A larger record is read by itself, when its turn comes, so that a query's result stays small.
const SMALL_DOC: &str = "CASE WHEN octet_length(t.doc) <= 8192 THEN t.doc END";

struct Reader<'a> {
    connection: &'a mut Connection,
    id: InstanceId,
    vault: &'a Vault,
    cursor: Cursor,
    rows: String,
    count: i64,
}

impl Tenant {
    pub async fn contents(&self) -> Result<Contents> {
        let mut connection = self.store.db.reader().await?;
        let (found, _) = self.store.find_one(&mut connection, self.id, false).await?;
        contents(&mut connection, &found).await
    }

    pub async fn read_page(&self, query: &PageQuery, now: Millis) -> Result<String> {
        let cursor = query.cursor.as_deref().map(Cursor::parse).transpose()?;
        // The end must be of one moment.
        let may_end = query.finish && cursor.as_ref().is_some_and(|it| it.tables >= TABLES.len());
        let mut connection =
            if may_end { self.store.db.begin().await? } else { self.store.db.reader().await? };
        let (found, transfer) = self.store.find_one(&mut connection, self.id, may_end).await?;
        let copy = transfer.copy_named(&query.copy)?;
        let (mut extra, mut listed) = (String::new(), None);
        let cursor = match cursor {
            Some(cursor) => transfer.copy_named(&cursor.copy).map(|_| cursor)?,
            None => {
                let (pruned, _) = crate::ledger::ends(&mut connection, self.id).await?;
                let cursor = Cursor {
                    copy: copy.id.clone(),
                    ledger: pruned.seq,
                    changes: copy.since,
                    ..Cursor::default()
                };
                let start = Start {
                    source: found.known.identity.clone(),
                    keys: found.instance.keys.material(),
                    pruned,
                };
                (extra, listed) = (
                    format!(",\"start\":{}", json::encode(&start)),
                    Some(contents(&mut connection, &found).await?),
                );
                cursor
            }
        };
        let mut reader = Reader {
            connection: &mut connection,
            id: self.id,
            vault: &found.known.vault,
            cursor,
            rows: String::new(),
            count: 0,
        };
        let caught_up = reader.fill().await?;
        let Reader { mut cursor, rows, count, .. } = reader;
        if may_end && caught_up {
            let catalog = &found.instance.catalog;
            let end = End {
                rows: count_rows(&mut connection, self.id).await?,
                ledger: found.instance.ledger.clone(),
                owner: catalog.owner_tokens().map(|tokens| tokens.as_of(now)),
                settings: catalog.settings().clone(),
                is_paused: matches!(transfer.phase, Phase::Paused),
                pulls: transfer.pulls.clone(),
            };
            // The last entries may be missing, which the target is to find out for itself.
            cursor.ledger = end.ledger.seq;
            extra = format!(",\"end\":{}", json::encode(&end));
        }
        connection.roll_back().await?;
        let (copy, after, next) = (query.copy.clone(), query.cursor.clone(), json::encode(&cursor));
        let label = json::encode(&PageLabel {
            format: FORMAT,
            copy,
            after,
            next,
            count,
            caught_up,
            contents: listed,
            end: None,
        });
        Ok(format!("{}{extra},\"rows\":[{}]}}\n", &label[..label.len() - 1], rows.trim_end_matches(',')))
    }
}

async fn contents(connection: &mut Connection, Found { id, instance, .. }: &Found) -> Result<Contents> {
    let (pruned, head) = crate::ledger::ends(connection, *id).await?;
    let mut rows = count_rows(connection, *id).await?;
    rows.insert(LEDGER.to_owned(), head.seq - pruned.seq);
    let pulls = instance.standing.transfer.iter().flat_map(|it| &it.pulls);
    Ok(Contents {
        rows,
        lineage: instance.keys.lineage(),
        spools: pulls.map(|it| it.from.url.clone()).collect(),
        ..contents_of(&instance.catalog, instance.standing.waiting_runs, instance.standing.stored_bytes)
    })
}

impl Reader<'_> {
    /// Says whether it has read all there is.
    async fn fill(&mut self) -> Result<bool> {
        while !self.is_full() {
            if let Some(table) = TABLES.get(self.cursor.tables) {
                if self.read_table(table).await? {
                    (self.cursor.tables, self.cursor.key) = (self.cursor.tables + 1, None);
                }
            } else if self.read_ledger().await? && self.read_changes().await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn is_full(&self) -> bool {
        self.rows.len() >= FILL
    }

    /// These three say whether they reached the end.
    async fn read_table(&mut self, table: &Copied) -> Result<bool> {
        let columns = table.key.join(", ");
        let (mut parameters, mut past) = (values![self.id], String::new());
        if let Some(key) = &self.cursor.key {
            parameters.extend(key_as_values(key));
            let places: Vec<_> = (1..=parameters.len()).map(|n| format!("${n}")).collect();
            past = format!("AND (instance, {columns}) > ({})", places.join(", "));
        }
        let sql = format!(
            "SELECT {columns}, {SMALL_DOC} FROM {} t WHERE instance = $1 {past} ORDER BY instance, {columns} LIMIT {ROWS_A_QUERY}",
            table.name
        );
        let rows = self.connection.query(&sql, parameters).await?;
        for row in &rows {
            if self.is_full() {
                return Ok(false);
            }
            let key = key_as_json(key_in(table.key, row)?);
            self.add(table, &key, Some(row.get(table.key.len())?)).await?;
            self.cursor.key = Some(key);
        }
        Ok(rows.len() < ROWS_A_QUERY)
    }

    async fn read_ledger(&mut self) -> Result<bool> {
        let sql = "SELECT seq, hash, doc FROM ledger WHERE instance = $1 AND seq > $2 ORDER BY seq LIMIT $3";
        let rows = self.connection.query(sql, values![self.id, self.cursor.ledger, ROWS_A_QUERY]).await?;
        for row in &rows {
            if self.is_full() {
                return Ok(false);
            }
            self.cursor.ledger = row.get(0)?;
            // As a string, since its hash covers these very bytes.
            let entry =
                (LEDGER, (self.cursor.ledger, hex::encode(row.get::<&[u8]>(1)?)), row.get::<&str>(2)?);
            self.rows.extend([&*json::encode(&entry), ","]);
            self.count += 1;
        }
        Ok(rows.len() < ROWS_A_QUERY)
    }

    async fn read_changes(&mut self) -> Result<bool> {
        let sql = "SELECT seq, in_table, row_key FROM changes WHERE instance = $1 AND seq > $2 ORDER BY seq LIMIT $3";
        let changes = self.connection.query(sql, values![self.id, self.cursor.changes, ROWS_A_QUERY]).await?;
        let read = |row: &Row| {
            let name: &str = row.get(1)?;
            let table = TABLES.iter().position(|it| it.name == name).ok_or(Error::Corrupt("changes"))?;
            Ok((row.get::<i64>(0)?, table, parse::<Json>("changes", row.get(2)?)?))
        };
        let changes = changes.iter().map(read).collect::<Result<Vec<_>>>()?;
        let mut docs = vec![None; changes.len()];
        for (number, table) in TABLES.iter().enumerate() {
            let own = changes.iter().enumerate().filter(|(_, change)| change.1 == number);
            let keys = own
                .map(|(position, (.., key))| [values![position, self.id], key_as_values(key)].concat())
                .collect();
            for row in self.connection.batch(&select(table, SMALL_DOC), keys).await? {
                docs[row.get::<i64>(0)? as usize] = Some(row.get::<Option<Vec<u8>>>(1)?);
            }
        }
        let mut given = HashSet::new();
        for ((seq, table, key), doc) in changes.iter().zip(&docs) {
            if self.is_full() {
                return Ok(false);
            } else if given.insert((table, key.to_string())) {
                self.add(&TABLES[*table], key, doc.as_ref().map(Option::as_deref)).await?;
            }
            self.cursor.changes = *seq;
        }
        Ok(changes.len() < ROWS_A_QUERY)
    }

    /// `doc` is `None` for a row that is gone, and `Some(None)` for a large one.
    async fn add(&mut self, table: &Copied, key: &Json, doc: Option<Option<&[u8]>>) -> Result<()> {
        if table.name == CATALOG && !key.as_str().is_some_and(Entry::is_copied) {
            return Ok(());
        }
        let large;
        let doc = match doc {
            Some(None) => {
                let keys = vec![[values![0_i64, self.id], key_as_values(key)].concat()];
                large = self.connection.batch(&select(table, "t.doc"), keys).await?;
                large.first().map(|row| row.get::<&[u8]>(1)).transpose()?
            }
            doc => doc.flatten(),
        };
        let opened = match doc.zip((table.place)(key)?) {
            Some((sealed, place)) => Some(self.vault.open(&place, sealed).ok_or(Error::Corrupt(table.name))?),
            None => None,
        };
        let record = str::from_utf8(opened.as_deref().or(doc).unwrap_or(b"null"))
            .map_err(|_| Error::Corrupt(table.name))?;
        let _ = write!(self.rows, "[\"{}\",{key},{record}],", table.name);
        self.count += 1;
        Ok(())
    }
}

fn select(table: &Copied, what: &str) -> String {
    crate::tables::select_from(table.name, table.key, what)
}

fn key_as_values(key: &Json) -> Vec<Value> {
    let as_value = |it: &Json| it.as_i64().map_or_else(|| it.as_str().into(), Value::from);
    key.as_array().map_or_else(|| vec![as_value(key)], |columns| columns.iter().map(as_value).collect())
}
