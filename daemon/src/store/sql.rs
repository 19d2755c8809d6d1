//! Helpers for cached statements, and conversions between Rust values and columns.

use std::path::{Path, PathBuf};

use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef};
use rusqlite::{Connection, OptionalExtension, Params, Result, Row, ToSql};
use serde::Serialize;
use serde::de::{DeserializeOwned, IntoDeserializer};

/// Statements that are compiled once for each connection.
pub trait CachedSqlExecutor {
    /// Executes `sql`, and returns the number of changed rows.
    fn execute_cached(&self, sql: &str, params: impl Params) -> Result<usize>;

    /// Runs the query `sql`, and converts its first row, if any, with `read_row`.
    fn query_first_row<T>(
        &self,
        sql: &str,
        params: impl Params,
        read_row: impl FnOnce(&Row) -> Result<T>,
    ) -> Result<Option<T>>;

    /// Runs the query `sql`, and converts each row with `read_row`.
    fn query_all<T>(
        &self,
        sql: &str,
        params: impl Params,
        read_row: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Vec<T>>;
}

/// A value that is stored as JSON text.
pub struct JsonColumn<T>(pub T);

/// A fieldless enum that is stored by its serde name.
pub struct EnumColumn<T>(pub T);

/// Returns the current time in milliseconds since the Unix epoch.
pub fn get_unix_time_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

/// Normalises `path` for storage and comparison, so that a trailing slash is insignificant.
pub fn encode_directory(path: &Path) -> String {
    path.components().collect::<PathBuf>().to_string_lossy().into_owned()
}

pub fn encode_directories(paths: &[PathBuf]) -> JsonColumn<Vec<String>> {
    JsonColumn(paths.iter().map(|path| encode_directory(path)).collect())
}

impl CachedSqlExecutor for Connection {
    fn execute_cached(&self, sql: &str, params: impl Params) -> Result<usize> {
        self.prepare_cached(sql)?.execute(params)
    }

    fn query_first_row<T>(
        &self,
        sql: &str,
        params: impl Params,
        read_row: impl FnOnce(&Row) -> Result<T>,
    ) -> Result<Option<T>> {
        self.prepare_cached(sql)?.query_row(params, read_row).optional()
    }

    fn query_all<T>(
        &self,
        sql: &str,
        params: impl Params,
        read_row: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.prepare_cached(sql)?.query_map(params, read_row)?.collect()
    }
}

impl<T: Serialize> ToSql for JsonColumn<T> {
    fn to_sql(&self, target: Assign) -> Result<()> {
        serde_json::to_string(&self.0).map_err(to_conversion_error)?.into_sql(target)
    }
}

impl<T: DeserializeOwned> FromSql for JsonColumn<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_slice(value.as_bytes()?).map(Self).map_err(FromSqlError::other)
    }
}

impl<T: Serialize> ToSql for EnumColumn<T> {
    fn to_sql(&self, target: Assign) -> Result<()> {
        let name = serde_json::to_value(&self.0).and_then(serde_json::from_value::<String>);
        name.map_err(to_conversion_error)?.into_sql(target)
    }
}

impl<T: DeserializeOwned> FromSql for EnumColumn<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        let name = T::deserialize(value.as_str()?.into_deserializer());
        name.map(Self).map_err(FromSqlError::other::<serde_json::Error>)
    }
}

fn to_conversion_error(error: serde_json::Error) -> rusqlite::Error {
    rusqlite::Error::ToSqlConversionFailure(error.into())
}
