//! The schema's history. A released migration is never edited: sqlx checks its checksum.

use sqlx::migrate::{Migration, MigrationType, Migrator};
use sqlx::{AssertSqlSafe, SqlSafeStr};

use crate::Result;
use crate::db::Db;

const MIGRATIONS: [(&str, &str); 7] = [
    ("initial", include_str!("../migrations/0001_initial.sql")),
    ("provider", include_str!("../migrations/0002_provider.sql")),
    ("schedules", include_str!("../migrations/0003_schedules.sql")),
    ("triggers", include_str!("../migrations/0004_triggers.sql")),
    ("transfers", include_str!("../migrations/0005_transfers.sql")),
    ("connectors", include_str!("../migrations/0006_connectors.sql")),
    ("console", include_str!("../migrations/0007_console.sql")),
];

/// Also refuses a database that a later version has migrated further.
pub(crate) async fn run(db: &Db) -> Result<()> {
    match db {
        // SQLite already compares text by its bytes, and reads JSON from text.
        Db::Sqlite { writer, .. } => {
            migrator(|sql| sql.replace(" COLLATE \"C\"", "").replace("::json", "")).run(writer).await?
        }
        Db::Postgres(pool) => migrator(str::to_owned).run(pool).await?,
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
    Migrator::with_migrations(migrations.collect())
}
