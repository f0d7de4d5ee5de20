//! The only module that knows which database is in use. This file opens it.

mod connection;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgConnection, PgPoolOptions};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{Executor, PgPool, SqlitePool};

use self::connection::in_time;
pub(crate) use self::connection::{Batch, Connection, Row};
use crate::Result;

const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(5);
/// A connection that was checked this recently, when it was released, is not checked again.
const TRUSTED_FOR: Duration = Duration::from_millis(200);
const CHECK_TIMEOUT: Duration = Duration::from_secs(2);
/// SQLite's own checkpoint runs inside a commit, and holds up every other until the whole log is copied.
/// With one in the background after this many transactions, little is left for it.
const TRANSACTIONS_A_CHECKPOINT: u64 = 32;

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
        begun: Arc<AtomicU64>,
    },
    Postgres(PgPool),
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
                let readers = pool().max_connections(4).connect_lazy_with(options);
                Ok(Self::Sqlite { writer, readers, begun: Arc::new(AtomicU64::new(1)) })
            }
            Location::Postgres(url) => {
                let pool = PgPoolOptions::new()
                    .max_connections(7)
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
                // A commit's statements are joined, and each combination of tables is prepared once.
                let options = url.parse::<PgConnectOptions>()?.statement_cache_capacity(256);
                Ok(Self::Postgres(pool.connect_with(options).await?))
            }
        }
    }

    /// The same database, through a connection of its own. A pool would take its connections in turn, and each of
    /// their server processes would have to prepare every statement and warm its caches.
    pub(crate) fn with_one_writer(&self) -> Self {
        match self {
            Self::Sqlite { .. } => self.clone(),
            Self::Postgres(pool) => Self::Postgres(
                pool.options()
                    .clone()
                    .max_connections(1)
                    .connect_lazy_with(PgConnectOptions::clone(&pool.connect_options())),
            ),
        }
    }

    pub(crate) async fn reader(&self) -> Result<Connection> {
        Ok(match self {
            Self::Sqlite { readers, .. } => Connection::SqliteReader(in_time(readers.acquire()).await?),
            Self::Postgres(pool) => Connection::PostgresReader(in_time(pool.acquire()).await?),
        })
    }

    /// Starts a transaction, which rolls back if it is dropped.
    pub(crate) async fn begin(&self) -> Result<Connection> {
        Ok(match self {
            Self::Sqlite { writer, readers, begun } => {
                if begun.fetch_add(1, Ordering::Relaxed).is_multiple_of(TRANSACTIONS_A_CHECKPOINT) {
                    let readers = readers.clone();
                    // One that fails leaves its work to the next.
                    tokio::spawn(async move { _ = readers.execute("PRAGMA wal_checkpoint(PASSIVE)").await });
                }
                Connection::SqliteWriter(in_time(writer.begin_with("BEGIN IMMEDIATE")).await?)
            }
            Self::Postgres(pool) => Connection::PostgresWriter(in_time(pool.begin()).await?),
        })
    }

    pub(crate) async fn close(&self) {
        match self {
            Self::Sqlite { writer, readers, .. } => {
                readers.close().await;
                writer.close().await;
            }
            Self::Postgres(pool) => pool.close().await,
        }
    }
}

/// After a failover a connection may be dead, silent, or to a server that is now a standby. Dropping
/// it makes the pool look the address up again.
async fn is_primary(connection: &mut PgConnection) -> bool {
    let read_only = sqlx::query_scalar::<_, String>("SHOW transaction_read_only").fetch_one(connection);
    matches!(tokio::time::timeout(CHECK_TIMEOUT, read_only).await, Ok(Ok(setting)) if setting == "off")
}
