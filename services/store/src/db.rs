//! The only module that knows which database is in use.
//!
//! Queries are plain SQL with `$1` parameters, plus three markers for what the dialects spell
//! differently:
//!
//! | Marker | Means |
//! |---|---|
//! | `{rows}` | a table `k(column1, column2, …)` of the rows given to [`Connection::batch`] |
//! | `{for update}` | lock the rows of table `t` |
//! | `{among}(…)`, last | is one of the few values of this subquery, looked up by index |

use std::path::PathBuf;
use std::time::Duration;

use sqlx::pool::PoolConnection;
use sqlx::postgres::{PgArguments, PgConnection, PgPoolOptions, PgRow};
use sqlx::sqlite::{
    SqliteArguments, SqliteConnectOptions, SqliteConnection, SqliteJournalMode, SqlitePoolOptions, SqliteRow,
    SqliteSynchronous,
};
use sqlx::{
    Arguments, AssertSqlSafe, Decode, Executor, PgPool, Postgres, Row as _, Sqlite, SqlitePool, Type,
};

use crate::value::Value;
use crate::{Error, Result};

const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(5);
/// A connection that was checked this recently, when it was released, is not checked again.
const TRUSTED_FOR: Duration = Duration::from_millis(200);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(12);
const CHECK_TIMEOUT: Duration = Duration::from_secs(2);
/// SQLite has no array parameters, so a batch is spelled out. Its size is rounded up to a power of
/// two, and capped, to keep the number of prepared statements small.
const SQLITE_ROWS_PER_STATEMENT: usize = 128;

/// Every query here is an index lookup. Left alone, the planner would pick scans while a table is
/// small and keep those plans as it grows. The timeouts free the locks of a process that stalls.
const POSTGRES_SESSION: &str =
    "SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off;
    SET enable_bitmapscan = off; SET jit = off; SET plan_cache_mode = force_generic_plan;
    SET lock_timeout = '10s'; SET idle_in_transaction_session_timeout = '5s'";

#[derive(Clone)]
pub enum Location {
    Sqlite(PathBuf),
    /// A `postgres://` URL.
    Postgres(String),
}

#[derive(Clone)]
pub(crate) enum Db {
    /// SQLite takes one writer at a time, so writers wait in the pool instead of polling its lock.
    Sqlite {
        writer: SqlitePool,
        readers: SqlitePool,
    },
    Postgres(PgPool),
}

pub(crate) enum Connection {
    SqliteReader(PoolConnection<Sqlite>),
    SqliteWriter(sqlx::Transaction<'static, Sqlite>),
    PostgresReader(PoolConnection<Postgres>),
    PostgresWriter(sqlx::Transaction<'static, Postgres>),
}

enum Driver<'a> {
    Sqlite(&'a mut SqliteConnection),
    Postgres(&'a mut PgConnection),
}

pub(crate) enum Row {
    Sqlite(SqliteRow),
    Postgres(PgRow),
}

impl Db {
    pub(crate) async fn connect(location: &Location) -> Result<Self> {
        match location {
            Location::Sqlite(path) => {
                let options = SqliteConnectOptions::new()
                    .filename(path)
                    .create_if_missing(true)
                    .journal_mode(SqliteJournalMode::Wal)
                    .synchronous(SqliteSynchronous::Full)
                    // On macOS, a plain fsync leaves the data in the drive's cache.
                    .pragma("fullfsync", "ON")
                    .pragma("temp_store", "MEMORY")
                    .statement_cache_capacity(512)
                    .row_buffer_size(1024);
                let pool =
                    || SqlitePoolOptions::new().test_before_acquire(false).acquire_timeout(ACQUIRE_TIMEOUT);
                let writing =
                    options.clone().pragma("cache_size", "-32768").pragma("wal_autocheckpoint", "8192");
                let writer = pool()
                    .max_connections(1)
                    .idle_timeout(None)
                    .max_lifetime(None)
                    .connect_with(writing)
                    .await?;
                Ok(Self::Sqlite { writer, readers: pool().max_connections(4).connect_lazy_with(options) })
            }
            Location::Postgres(url) => {
                let pool = PgPoolOptions::new()
                    .max_connections(8)
                    .acquire_timeout(ACQUIRE_TIMEOUT)
                    .test_before_acquire(false)
                    .before_acquire(|connection, pooled| {
                        Box::pin(
                            async move { Ok(pooled.idle_for < TRUSTED_FOR || is_primary(connection).await) },
                        )
                    })
                    .after_release(|connection, _| Box::pin(async { Ok(is_primary(connection).await) }))
                    .after_connect(|connection, _| {
                        Box::pin(async { connection.execute(POSTGRES_SESSION).await.map(drop) })
                    });
                Ok(Self::Postgres(pool.connect(url).await?))
            }
        }
    }

    pub(crate) async fn reader(&self) -> Result<Connection> {
        Ok(match self {
            Self::Sqlite { readers, .. } => Connection::SqliteReader(readers.acquire().await?),
            Self::Postgres(pool) => Connection::PostgresReader(pool.acquire().await?),
        })
    }

    /// Starts a transaction, which rolls back if it is dropped.
    pub(crate) async fn begin(&self) -> Result<Connection> {
        Ok(match self {
            Self::Sqlite { writer, .. } => {
                Connection::SqliteWriter(writer.begin_with("BEGIN IMMEDIATE").await?)
            }
            Self::Postgres(pool) => Connection::PostgresWriter(in_time(pool.begin()).await?),
        })
    }

    pub(crate) async fn close(&self) {
        match self {
            Self::Sqlite { writer, readers } => {
                readers.close().await;
                writer.close().await;
            }
            Self::Postgres(pool) => pool.close().await,
        }
    }
}

impl Connection {
    fn driver(&mut self) -> Driver<'_> {
        match self {
            Self::SqliteReader(connection) => Driver::Sqlite(connection),
            Self::SqliteWriter(transaction) => Driver::Sqlite(transaction),
            Self::PostgresReader(connection) => Driver::Postgres(connection),
            Self::PostgresWriter(transaction) => Driver::Postgres(transaction),
        }
    }

    pub(crate) async fn commit(self) -> Result<()> {
        match self {
            Self::SqliteWriter(transaction) => Ok(transaction.commit().await?),
            Self::PostgresWriter(transaction) => in_time(transaction.commit()).await,
            Self::SqliteReader(_) | Self::PostgresReader(_) => Ok(()),
        }
    }

    /// `sql` must be made of this crate's own text. Data goes in `parameters`.
    pub(crate) async fn query(&mut self, sql: &str, parameters: Vec<Value>) -> Result<Vec<Row>> {
        match self.driver() {
            Driver::Sqlite(connection) => on_sqlite(connection, sql.to_owned(), parameters).await,
            Driver::Postgres(connection) => {
                let mut arguments = PgArguments::default();
                parameters.into_iter().try_for_each(|value| bind(&mut arguments, value))?;
                on_postgres(connection, sql.to_owned(), arguments).await
            }
        }
    }

    /// Runs a statement over `{rows}`. That table may also hold rows that are all NULL.
    pub(crate) async fn batch(&mut self, sql: &str, rows: Vec<Vec<Value>>) -> Result<Vec<Row>> {
        let Some(width) = rows.first().map(Vec::len) else { return Ok(Vec::new()) };
        match self.driver() {
            Driver::Sqlite(connection) => {
                let sql = sql.replace("{for update}", "").replace("{among}", "IN ");
                let row = format!("({}?)", "?,".repeat(width - 1));
                let mut found = Vec::new();
                let mut rows = rows.into_iter();
                while rows.len() > 0 {
                    let count = rows.len().min(SQLITE_ROWS_PER_STATEMENT);
                    // SQLite reads the parameters that we leave unbound as NULL.
                    let table =
                        format!("(VALUES {}) AS k", vec![row.as_str(); count.next_power_of_two()].join(","));
                    let values = rows.by_ref().take(count).flatten().collect();
                    found.extend(on_sqlite(connection, sql.replace("{rows}", &table), values).await?);
                }
                Ok(found)
            }
            Driver::Postgres(connection) => {
                let list = |prefix| (1..=width).map(|n| format!("{prefix}{n}")).collect::<Vec<_>>().join(",");
                let table = format!("unnest({}) AS k({})", list("$"), list("column"));
                let sql = sql.replace("{rows}", &table).replace("{for update}", "FOR UPDATE OF t");
                let sql = match sql.split_once("{among}") {
                    Some((before, subquery)) => format!("{before}= ANY(ARRAY{subquery})"),
                    None => sql,
                };
                on_postgres(connection, sql, as_arrays(rows, width)?).await
            }
        }
    }
}

/// After a failover a connection may be dead, silent, or to a server that is now a standby. Dropping
/// it makes the pool look the address up again.
async fn is_primary(connection: &mut PgConnection) -> bool {
    let read_only = sqlx::query_scalar::<_, String>("SHOW transaction_read_only").fetch_one(connection);
    matches!(tokio::time::timeout(CHECK_TIMEOUT, read_only).await, Ok(Ok(setting)) if setting == "off")
}

async fn on_sqlite(connection: &mut SqliteConnection, sql: String, values: Vec<Value>) -> Result<Vec<Row>> {
    let mut arguments = SqliteArguments::default();
    values.into_iter().try_for_each(|value| bind(&mut arguments, value))?;
    let rows = sqlx::query_with(AssertSqlSafe(sql), arguments).fetch_all(connection).await?;
    Ok(rows.into_iter().map(Row::Sqlite).collect())
}

async fn on_postgres(connection: &mut PgConnection, sql: String, arguments: PgArguments) -> Result<Vec<Row>> {
    let rows = in_time(sqlx::query_with(AssertSqlSafe(sql), arguments).fetch_all(connection)).await?;
    Ok(rows.into_iter().map(Row::Postgres).collect())
}

/// A server that vanishes without a reset never answers, and its own timeouts go with it.
async fn in_time<T>(call: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
    Ok(tokio::time::timeout(ANSWER_TIMEOUT, call).await.map_err(|_| Error::Timeout)??)
}

fn bind<A: Arguments>(arguments: &mut A, value: Value) -> Result<(), sqlx::Error>
where
    Option<i64>: sqlx::Encode<'static, A::Database> + Type<A::Database>,
    Option<String>: sqlx::Encode<'static, A::Database> + Type<A::Database>,
    Vec<u8>: sqlx::Encode<'static, A::Database> + Type<A::Database>,
{
    match value {
        Value::Int(number) => arguments.add(number),
        Value::Text(text) => arguments.add(text),
        Value::Blob(bytes) => arguments.add(bytes),
    }
    .map_err(sqlx::Error::Encode)
}

/// One array parameter for each column. A column's values are all of one kind.
fn as_arrays(rows: Vec<Vec<Value>>, width: usize) -> Result<PgArguments, sqlx::Error> {
    let mut columns = vec![(Vec::new(), Vec::new(), Vec::new()); width];
    for row in rows {
        for ((numbers, texts, blobs), value) in columns.iter_mut().zip(row) {
            match value {
                Value::Int(number) => numbers.push(number),
                Value::Text(text) => texts.push(text),
                Value::Blob(bytes) => blobs.push(bytes),
            }
        }
    }
    let mut arguments = PgArguments::default();
    for (numbers, texts, blobs) in columns {
        let added = match (numbers.is_empty(), texts.is_empty()) {
            (false, _) => arguments.add(numbers),
            (_, false) => arguments.add(texts),
            _ => arguments.add(blobs),
        };
        added.map_err(sqlx::Error::Encode)?;
    }
    Ok(arguments)
}

impl Row {
    /// Unchecked, so that TEXT can be read as bytes without being validated twice.
    pub(crate) fn get<'r, T: Decode<'r, Sqlite> + Decode<'r, Postgres>>(
        &'r self,
        column: usize,
    ) -> Result<T> {
        Ok(match self {
            Self::Sqlite(row) => row.try_get_unchecked(column)?,
            Self::Postgres(row) => row.try_get_unchecked(column)?,
        })
    }
}
