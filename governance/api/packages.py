"""How a package appears in the replies about its version."""

from rest_framework import serializers

from governance.api.base import names_field
from skills_app.registry.package_review import FileChange


class PackageQuery(serializers.Serializer):
    version = serializers.CharField(
        max_length=200, required=False, help_text="A package's. By default, metadata.version."
    )


class PackageFileSerializer(serializers.Serializer):
    path = serializers.CharField(source="file.path")
    sha256 = serializers.CharField(source="file.sha256")
    size = serializers.IntegerField(source="file.size")
    script = serializers.BooleanField(source="is_script")
    binary = serializers.BooleanField(source="is_binary")


class PackageSerializer(serializers.Serializer):
    files = PackageFileSerializer(many=True)
    allowed_tools = names_field(help_text="What it lets an agent use without asking.")
    hosts = serializers.DictField(child=serializers.CharField(), help_text="The first file that names each.")
    tools = serializers.DictField(child=serializers.CharField(), help_text="The same for MCP tools and skills.")


class FileChangeSerializer(serializers.Serializer):
    path = serializers.CharField()
    change = serializers.CharField(help_text="added, changed or removed.")
    binary = serializers.BooleanField(source="is_binary")
    lines = serializers.SerializerMethodField(
        help_text="Each begins with +, - or a space. Hidden characters are shown."
    )
    cut = serializers.BooleanField(source="is_cut", help_text="Whether more lines differ than are given.")
    notes = names_field(help_text="What differs besides the lines, such as their endings.")

    def get_lines(self, change: FileChange) -> list[str]:
        return [line.sign + line.text for line in change.lines]
