//! The schema's history. A released migration is never edited: sqlx checks its checksum.

use sqlx::migrate::{Migration, MigrationType, Migrator};
use sqlx::{AssertSqlSafe, SqlSafeStr};

use crate::db::Db;
use crate::value::values;
use crate::{Error, Result};

const MIGRATIONS: [(&str, &str); 1] = [("initial", include_str!("../migrations/0001_initial.sql"))];

/// Ends the name of a migration after which the versions before it still work, as they must during a rolling
/// upgrade and after a rollback. It may only add: tables, indexes, and columns that have a default.
const ONLY_ADDS: &str = ", which only adds";

/// Also refuses a database that a later version has changed in any other way.
pub(crate) async fn run(db: &Db) -> Result<()> {
    match db {
        // SQLite already compares text by its bytes, and changes rows in place.
        Db::Sqlite { writer, .. } => {
            migrator(|sql| sql.replace(" COLLATE \"C\"", "").replace(" WITH (fillfactor = 50)", ""))
                .run(writer)
                .await?
        }
        Db::Postgres(pool) => migrator(str::to_owned).run(pool).await?,
    }
    let later = "SELECT version, description FROM _sqlx_migrations WHERE version > $1";
    for row in db.reader().await?.query(later, values![MIGRATIONS.len()]).await? {
        if !row.get::<&str>(1)?.ends_with(ONLY_ADDS) {
            return Err(Error::FromALaterVersion(row.get(0)?));
        }
    }
    Ok(())
}

fn migrator(dialect: impl Fn(&str) -> String) -> Migrator {
    let migrations = MIGRATIONS.into_iter().zip(1..).map(|((name, sql), version)| {
        Migration::new(
            version,
            name.into(),
            MigrationType::Simple,
            AssertSqlSafe(dialect(sql)).into_sql_str(),
            false,
        )
    });
    let mut migrator = Migrator::with_migrations(migrations.collect());
    migrator.set_ignore_missing(true);
    migrator
}
