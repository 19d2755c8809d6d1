//! Generates the JSON Schema that the model receives for a built-in tool's arguments.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value};

/// The keywords that are sent, in their order in a request. The order is fixed because the tool
/// list is part of the provider's prefix cache. Other keywords, such as `format`, only cost tokens.
const KEYWORDS: [&str; 7] =
    ["type", "description", "enum", "items", "properties", "required", "additionalProperties"];

/// Returns the schema of `T`. The doc comment of each field becomes that property's description.
pub fn generate_schema<T: JsonSchema>() -> Value {
    let mut settings = SchemaSettings::draft2020_12();
    settings.inline_subschemas = true;
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    // The tool's own description replaces the doc comment of `T`.
    schema.remove("description");
    simplify_schema(schema.as_value())
}

/// Returns `schema` with only the [`KEYWORDS`], and without `null` among its types.
fn simplify_schema(schema: &Value) -> Value {
    let mut simplified = Map::new();
    for keyword in KEYWORDS {
        let Some(value) = schema.get(keyword) else { continue };
        let value = match (keyword, value) {
            // An `Option` has the types `[T, "null"]`. Its absence from `required` suffices.
            ("type", Value::Array(types)) if types.len() == 2 && types[1] == "null" => {
                types[0].clone()
            }
            ("items", items) => simplify_schema(items),
            ("properties", Value::Object(properties)) => properties
                .iter()
                .map(|(name, property)| (name.clone(), simplify_schema(property)))
                .collect(),
            _ => value.clone(),
        };
        simplified.insert(keyword.into(), value);
    }
    simplified.into()
}
