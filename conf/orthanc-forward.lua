-- Makes Orthanc forward each study to the modality "chestnode" once it has been stable for StableAge seconds.
-- List this file under "LuaScripts". Results are forwarded back too; the node recognises them and starts nothing.
function OnStableStudy(studyId, tags, metadata)
  RestApiPost('/modalities/chestnode/store', '{"Resources": ["' .. studyId .. '"], "Synchronous": false}')
end
