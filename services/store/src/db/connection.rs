//! Runs statements on either database.
//!
//! Queries are plain SQL with `$1` parameters, plus three markers for what the dialects spell
//! differently:
//!
//! | Marker | Means |
//! |---|---|
//! | `{rows}` | a table `k(column1, column2, …)` of the rows given to [`Connection::batch`] |
//! | `{for update}` | lock the rows of table `t` |
//! | `{among}(…)`, last | is one of the few values of this subquery, looked up by index |

use std::time::Duration;

use sqlx::pool::PoolConnection;
use sqlx::postgres::{PgArguments, PgConnection, PgRow};
use sqlx::sqlite::{SqliteArguments, SqliteConnection, SqliteRow};
use sqlx::{Arguments, AssertSqlSafe, Decode, Postgres, Row as _, Sqlite, Type};

use crate::value::Value;
use crate::{Error, Result};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(12);
/// SQLite has no array parameters, so a batch is spelled out. Its size is rounded up to a power of
/// two, and capped, to keep the number of prepared statements small.
const SQLITE_ROWS_PER_STATEMENT: usize = 128;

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

/// A statement over `{rows}`, with those rows.
pub(crate) struct Batch {
    pub sql: String,
    pub rows: Vec<Vec<Value>>,
}

impl Batch {
    pub(crate) fn unless_empty<S: Into<String>>(
        sql: impl FnOnce() -> S,
        rows: Vec<Vec<Value>>,
    ) -> Option<Self> {
        (!rows.is_empty()).then(|| Self { sql: sql().into(), rows })
    }
}

pub(crate) enum Row {
    Sqlite(SqliteRow),
    Postgres(PgRow),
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

    pub(crate) async fn roll_back(self) -> Result<()> {
        match self {
            Self::SqliteWriter(transaction) => Ok(transaction.rollback().await?),
            Self::PostgresWriter(transaction) => in_time(transaction.rollback()).await,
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
                let mut arguments = PgArguments::default();
                let sql = for_postgres(Batch { sql: sql.to_owned(), rows }, &mut arguments)?;
                on_postgres(connection, sql, arguments).await
            }
        }
    }

    /// Runs queries that each give two columns of the same types. Postgres gets them in one round trip.
    pub(crate) async fn read_together(&mut self, queries: Vec<Batch>) -> Result<Vec<Vec<Row>>> {
        let Driver::Postgres(connection) = self.driver() else { return self.one_by_one(queries).await };
        let mut found: Vec<_> = queries.iter().map(|_| Vec::new()).collect();
        let wrap = |number, sql| format!("SELECT *, {number}::bigint FROM ({sql}) AS part");
        if let Some((sql, arguments)) = joined(queries, wrap, " UNION ALL ")? {
            for row in on_postgres(connection, sql, arguments).await? {
                let part = usize::try_from(row.get::<i64>(2)?).ok().and_then(|number| found.get_mut(number));
                part.ok_or(Error::Corrupt("a batch"))?.push(row);
            }
        }
        Ok(found)
    }

    /// Runs statements of which no two touch the same row. Postgres gets them in one round trip.
    pub(crate) async fn write_together(&mut self, statements: Vec<Batch>) -> Result<()> {
        let Driver::Postgres(connection) = self.driver() else {
            return self.one_by_one(statements).await.map(drop);
        };
        if let Some((parts, arguments)) =
            joined(statements, |number, sql| format!("part{number} AS ({sql})"), ", ")?
        {
            on_postgres(connection, format!("WITH {parts} SELECT 1"), arguments).await?;
        }
        Ok(())
    }

    async fn one_by_one(&mut self, statements: Vec<Batch>) -> Result<Vec<Vec<Row>>> {
        let mut found = Vec::new();
        for Batch { sql, rows } in statements {
            found.push(self.batch(&sql, rows).await?);
        }
        Ok(found)
    }
}

fn joined(
    batches: Vec<Batch>,
    wrap: impl Fn(usize, String) -> String,
    separator: &str,
) -> Result<Option<(String, PgArguments)>> {
    let mut arguments = PgArguments::default();
    let parts = batches
        .into_iter()
        .enumerate()
        .map(|(number, batch)| Ok(wrap(number, for_postgres(batch, &mut arguments)?)));
    let parts: Vec<_> = parts.collect::<Result<_>>()?;
    Ok((!parts.is_empty()).then(|| (parts.join(separator), arguments)))
}

/// Spells the markers out, and adds one array for each column to `arguments`.
fn for_postgres(Batch { sql, rows }: Batch, arguments: &mut PgArguments) -> Result<String> {
    let width = rows.first().map_or(0, Vec::len);
    let list = |prefix, after| {
        (after + 1..=after + width).map(|n| format!("{prefix}{n}")).collect::<Vec<_>>().join(",")
    };
    let table = format!("unnest({}) AS k({})", list("$", arguments.len()), list("column", 0));
    add_arrays(arguments, rows, width)?;
    let sql = sql.replace("{rows}", &table).replace("{for update}", "FOR UPDATE OF t");
    Ok(match sql.split_once("{among}") {
        Some((before, subquery)) => format!("{before}= ANY(ARRAY{subquery})"),
        None => sql,
    })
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
/// Boxed, because sqlx's futures are large enough for a chain of callers to overflow a debug build's stack.
pub(super) fn in_time<T>(call: impl Future<Output = sqlx::Result<T>>) -> impl Future<Output = Result<T>> {
    let call = Box::pin(call);
    async { Ok(tokio::time::timeout(ANSWER_TIMEOUT, call).await.map_err(|_| Error::Timeout)??) }
}

fn bind<A: Arguments>(arguments: &mut A, value: Value) -> Result<()>
where
    Option<i64>: sqlx::Encode<'static, A::Database> + Type<A::Database>,
    Option<String>: sqlx::Encode<'static, A::Database> + Type<A::Database>,
    Vec<u8>: sqlx::Encode<'static, A::Database> + Type<A::Database>,
{
    let added = match value.checked()? {
        Value::Int(number) => arguments.add(number),
        Value::Text(text) => arguments.add(text),
        Value::Blob(bytes) => arguments.add(bytes),
    };
    Ok(added.map_err(sqlx::Error::Encode)?)
}

/// A column's values are all of one kind.
fn add_arrays(arguments: &mut PgArguments, rows: Vec<Vec<Value>>, width: usize) -> Result<()> {
    let mut columns = vec![(Vec::new(), Vec::new(), Vec::new()); width];
    for row in rows {
        for ((numbers, texts, blobs), value) in columns.iter_mut().zip(row) {
            match value.checked()? {
                Value::Int(number) => numbers.push(number),
                Value::Text(text) => texts.push(text),
                Value::Blob(bytes) => blobs.push(bytes),
            }
        }
    }
    for (numbers, texts, blobs) in columns {
        let added = match (numbers.is_empty(), texts.is_empty()) {
            (false, _) => arguments.add(numbers),
            (_, false) => arguments.add(texts),
            _ => arguments.add(blobs),
        };
        added.map_err(sqlx::Error::Encode)?;
    }
    Ok(())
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
